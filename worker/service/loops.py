"""Threads that repeat a step until the process is told to stop."""

import logging
import signal
import time
from collections.abc import Callable
from threading import Event, Thread

from ai.core.errors import UserError
from worker.core.logs import DeduplicatingLogger

logger = logging.getLogger(__name__)

_POLL_S = 0.1  # a scan waits for it twice
_AFTER_ERROR_S = 3
_LAST_STEP_S = 20  # after which a peer that hangs no longer holds up a stop


def stop_on_signal() -> Event:
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread: the handler may interrupt this very thread inside stop.wait().
        signal.signal(number, lambda *_: Thread(target=stop.set).start())
    return stop


class Loops:
    def __init__(self, stop: Event) -> None:
        self._stop, self._threads = stop, list[Thread]()

    def repeat(self, name: str, step: Callable[[], bool | None], idle_s: float = _POLL_S) -> None:
        """Run `step` again at once while it finds work. Outlive whatever is down."""
        self._threads.append(Thread(target=self._run, args=(name, step, idle_s), daemon=True))
        self._threads[-1].start()

    def wait(self) -> None:
        self._stop.wait()

    def finish(self) -> bool:
        """Stop, and say whether every step that was under way has ended."""
        self._stop.set()
        deadline = time.monotonic() + _LAST_STEP_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _run(self, name: str, step: Callable[[], bool | None], idle_s: float) -> None:
        complaints = DeduplicatingLogger(logger)
        while not self._stop.is_set():
            try:
                busy = step()
            except Exception as error:
                kind = f"{type(error).__module__}.{type(error).__name__}: run `octopacs doctor`."
                complaints.say(
                    f"{name} is held up. {error if isinstance(error, UserError) else kind}"
                )
                self._stop.wait(_AFTER_ERROR_S)
                continue
            if complaints.clear():
                logger.info("%s goes on.", name)
            if not busy:
                self._stop.wait(idle_s)
