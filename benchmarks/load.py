"""Load-test the service. Usage: python -m benchmarks.load receiving|bscans|backlog"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import typer
from sqlalchemy import func, select

from ai.datasets.phantom import make_phantom
from benchmarks.cubes import LARGEST, SMALLEST, as_new_patient, write_phantom
from benchmarks.service import DEVICE, Service, memory_mb, temp_service
from dicom_io.writing.tomogram import build_tomogram
from tests.support import peers
from worker.core.enums import Role
from worker.db.tables import Heartbeat, Result
from worker.storage.spool import fsync_path

app = typer.Typer(help=__doc__)


def _storescu_s(port: int, file: Path) -> float:
    started = time.perf_counter()
    sent = peers.storescu(port, file, calling=DEVICE)
    assert sent.returncode == 0, sent.stderr
    return time.perf_counter() - started


@app.command()
def receiving() -> None:
    """Time DCMTK's storescu sending 64 MB to its storescp and to our listener, in turns.

    Then print the listener's peak memory, with one sender and with ten at once.
    """
    os.environ["TCP_NODELAY"] = "1"  # DCMTK is fastest with this
    with temp_service() as service, service.started(Role.LISTENER), ExitStack() as stack:
        folder, ours, dcmtk = service.folder, service.peer.port, peers.free_port()
        stack.enter_context(peers.storescp(folder / "dcmtk", dcmtk, "--max-pdu", "131072"))
        cube, rounds = write_phantom(LARGEST, folder), []
        service.wait_for_listener()
        for _ in range(9):
            fsync_path(copy := as_new_patient(cube, folder / "sent.dcm"))
            plain, started = _storescu_s(dcmtk, copy), time.perf_counter()
            fsync_path(*(folder / "dcmtk").iterdir()), fsync_path(folder / "dcmtk")
            rounds.append((plain, plain + time.perf_counter() - started, _storescu_s(ours, copy)))
            next((folder / "dcmtk").iterdir()).unlink()
        plain, synced, own = map(median, zip(*rounds, strict=True))
        print(f"storescp {plain:.2f} s, or {synced:.2f} s with a sync; ours {own:.2f} s")
        print(f"Ours takes {own / plain:.1f} times as long, or {own / synced:.1f}")
        with service.database.begin() as session:
            listener = session.scalar(select(Heartbeat.pid))
        print(f"The listener's peak memory with one sender: {memory_mb(listener):.0f} MB")
        for _ in range(3):
            copies = [as_new_patient(cube, folder / f"{n}.dcm") for n in range(10)]
            list(ThreadPoolExecutor(10).map(partial(_storescu_s, ours), copies))
            print(f"After ten at once: {memory_mb(listener):.0f} MB")


@app.command()
def bscans() -> None:
    """Time the whole job for 25 B-scans, and for 250."""
    with temp_service() as service, service.started():
        few, many = (write_phantom((n, *SMALLEST[1:]), service.folder) for n in (25, 250))
        _, short, long = map(service.job_s, (few, few, many))
    print(f"{short:.1f} s and {long:.1f} s: {long / short:.1f} times")


@app.command()
def backlog() -> None:
    """Time backlogs of 20 and 200 small scans, and print the worker's memory along the way.

    The largest cube is sent before and after them.
    """
    with temp_service() as service, service.started():
        largest, seconds = write_phantom(LARGEST, service.folder), []
        small = [_write_small(k, service.folder) for k in range(20)]

        def memory(when: str) -> None:
            now, peak = (memory_mb(service.worker_pid(), key) for key in ("VmRSS", "VmHWM"))
            print(f"{when}: {now:.0f} MB, and at most {peak:.0f}", flush=True)

        service.job_s(largest), memory("After the largest")
        for count in (20, 200):
            started = time.time()
            for n in range(count):
                service.send(small[n % len(small)])
            for done in range(50, count, 50):
                _wait_for_results(service, 21 + done), memory(f"After {done} of {count}")
            seconds.append(service.finished() - started)
            memory(f"After {count}, in {seconds[-1]:.0f} s")
        service.job_s(largest), memory("After the largest again")
    print(f"Ten times the backlog takes {seconds[1] / seconds[0]:.1f} times as long")


def _write_small(k: int, folder: Path) -> Path:
    """Save small cube number `k`. Every second one has a cyst.

    Each has a width of its own, since oneDNN caches kernels for each size, which takes memory.
    """
    whole = make_phantom((25, 256, 256), cyst=k % 2 == 1).volume
    part = replace(whole, bscans=whole.bscans[6:19, :, 60 - 3 * k : 196 + 3 * k])
    build_tomogram(part).save_as(path := folder / f"small-{k}.dcm", enforce_file_format=True)
    return path


def _wait_for_results(service: Service, count: int) -> None:
    while True:
        with service.database.begin() as session:
            if session.scalar(select(func.count(Result.id))) >= count:
                return
        time.sleep(1)


if __name__ == "__main__":
    app()
