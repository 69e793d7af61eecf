"""A role stops on SIGTERM, and its loops wake when there is work."""

import os
import queue
import signal
import threading

from worker.service.loops import PollingLoops, stop_on_signal
from worker.storage.spool import Mark, Spool


def test_a_signal_that_another_thread_receives_ends_the_wait():
    handlers = {each: signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGINT)}
    stop, missed = stop_on_signal(), []

    def receive():
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        missed.append(not stop.wait(10))
        stop.set()

    (other := threading.Timer(0.1, receive)).start()
    try:
        PollingLoops(stop).wait()
        other.join()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert missed == [False]


def test_a_change_in_the_spool_ends_a_loops_pause(tmp_path):
    spool, steps, loops = Spool(tmp_path), queue.Queue(), PollingLoops(threading.Event())
    os.utime(tmp_path / "marks", (0, 0))
    loops.repeat("The test", lambda: steps.put(None), 3600, watch=spool.last_change)
    steps.get(timeout=30)
    spool.mark(Mark("scans/new.dcm"))
    steps.get(timeout=30)
    assert loops.finish()
    assert steps.empty()
