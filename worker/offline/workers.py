"""Run a batch's jobs in worker processes, with each person's jobs in their order.

This module imports little, so that a command can start a worker before it imports the rest.
"""

import gc
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

from ai.core.errors import UserError
from worker.core.logs import set_up_logging

if TYPE_CHECKING:
    from worker.offline.jobs import Job
    from worker.settings.model import ModelSettings

_MIN_SCANS = 8  # fewer are done before more processes have started
_BYTES_PER_PROCESS = 2 << 30  # the largest scan that is accepted fits in it
_MAX_ON_GPU = 4  # each has its own copy of CUDA
_MAX_ALARM_S = (1 << 31) - 1
_CRASHED = "The analysis crashed, or was ended for lack of memory. Try again with fewer --jobs."
_TOO_SLOW = "The analysis ran past its time limit of {} s, which is `worker.time_limit_s`."

Chain = Iterator["Job"]  # one person's jobs. Each is made only once the last has been saved


class Worker:
    """A process that imports torch at once, and then does one job at a time.

    A job that crashes or runs past its time limit ends the process, and fails only its own scan.
    A fork starts a tenth of a second sooner, but is safe only before any thread or lock exists.
    """

    def __init__(self, *, fork: bool = False) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        context = get_context("fork") if fork else get_context("spawn")
        self._process = context.Process(target=_serve, args=[far_end], daemon=True)
        # The process inherits this, so that it finishes its scan after Ctrl-C.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        far_end.close()

    def begin(self, job: "Job", processes: int) -> None:
        """Hand over a job, for which the process shares the cores with the other `processes`."""
        with suppress(ConnectionError):  # `finish` reports that it has ended
            self.pipe.send((job, processes))

    def finish(self, job: "Job") -> bool:
        """Wait for the job's record to be saved, and return whether the process is still there."""
        try:
            error = self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            is_late = self._process.exitcode == -signal.SIGALRM
            reason = _TOO_SLOW.format(job.options.time_limit_s) if is_late else _CRASHED
            job.folder.save_failure(job.key, reason)
            return False
        if error:
            raise error
        return True

    def end(self) -> None:
        """End the process, without the quarter of a second that Python takes to unload torch."""
        self._process.kill()
        self.pipe.close()


def process_count(people: int, scans: int, models: "ModelSettings") -> int:
    """Choose how many processes keep the cores, or the GPU, busy within the machine's memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    count = min(_cores(), people, memory // _BYTES_PER_PROCESS) if scans >= _MIN_SCANS else 1
    if shutil.which("nvidia-smi") and not (models.runtime and models.runtime.device == "cpu"):
        count = min(count, _MAX_ON_GPU)
    return max(1, count)


def run_chains(
    chains: Iterable[Chain], processes: int, started: Worker | None = None
) -> Iterator["Job"]:
    """Run each chain's jobs one after another, and yield each job once its record is saved.

    A worker that is `started` already is one of the `processes`.
    """
    idle, waiting = [started] if started else [], iter(chains)
    busy: dict[object, tuple[Worker, Chain, Job]] = {}  # by pipe

    def feed(chain: Chain | None) -> None:
        while chain and not (job := next(chain, None)):
            chain = next(waiting, None)
        if chain and job:
            if not idle:
                idle.append(Worker())
            # It is busy only once it has the whole job, or Ctrl-C would wait for it for ever.
            idle[-1].begin(job, processes)
            worker = idle.pop()
            busy[worker.pipe] = worker, chain, job

    try:
        for _ in range(processes):
            feed(next(waiting, None))
        while busy:
            worker, chain, job = busy.pop(wait([each.pipe for each, *_ in busy.values()])[0])
            idle.append(worker)
            if not worker.finish(job):
                idle.pop().end()
            feed(chain)
            yield job
    finally:
        for worker, *_ in busy.values():
            worker.pipe.poll(None)
            worker.end()
        for worker in idle:
            worker.end()


def _serve(pipe: Connection) -> None:
    """Do each job from the pipe, and answer with None or with an error that ends the run."""

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    set_up_logging()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's matrices are too small to share out
    gc.disable()  # collections would take a fifth of the imports' time, and free nothing
    import torch

    from worker.offline.scan_job import run_job

    gc.freeze()
    gc.enable()
    cores = torch.get_num_threads()
    with suppress(EOFError):
        while True:
            job, processes = pipe.recv()
            torch.set_num_threads(-(-cores // processes))
            # The alarm has no handler, so it ends the process even inside C code.
            signal.alarm(min(job.options.time_limit_s, _MAX_ALARM_S))
            error = None
            try:
                run_job(job)
            except (UserError, OSError) as raised:
                error = raised
            signal.alarm(0)
            pipe.send(error)


def _cores() -> int:
    if (stated := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(stated))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
