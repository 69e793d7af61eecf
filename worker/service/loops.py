"""Background threads that each repeat a step until the process is told to stop."""

import logging
import signal
import time
from collections.abc import Callable
from threading import Event, Thread

from sqlalchemy.exc import DBAPIError

from ai.core.errors import UserError
from worker.core.logs import DeduplicatingLogger
from worker.db.failures import describe_failure

logger = logging.getLogger(__name__)

_POLL_S, _WATCH_S = 0.25, 0.01
_AFTER_ERROR_S = 3
_STOP_TIMEOUT_S = 20  # the longest that a hanging peer can delay a shutdown

Step = Callable[[], bool | None]
Watch = Callable[[], object]  # called a hundred times a second, so it must be cheap


def stop_on_signal() -> Event:
    """Return an event that SIGTERM or SIGINT sets."""
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Set it from a new thread: the handler may interrupt stop.wait(), and would deadlock.
        signal.signal(number, lambda *_: Thread(target=stop.set).start())
    return stop


class PollingLoops:
    """A role's polling threads, which all end when `stop` is set."""

    def __init__(self, stop: Event) -> None:
        self._stop, self._threads = stop, list[Thread]()

    def repeat(
        self, name: str, step: Step, idle_s: float = _POLL_S, *, watch: Watch | None = None
    ) -> None:
        """Start a thread that calls `step` again at once while it returns True, and otherwise after
        `idle_s`, or as soon as the value of `watch` changes. An error is logged under `name` and
        retried, so the loop survives any outage.
        """
        thread = Thread(target=self._run, args=(name, step, idle_s, watch), daemon=True)
        thread.start()  # first, since another thread may be joining those in the list
        self._threads.append(thread)

    def wait(self) -> None:
        """Block until the process is told to stop."""
        # Python handles a signal that another thread received only when the main thread wakes.
        while not self._stop.wait(0.5):
            pass

    def finish(self) -> bool:
        """Stop the loops, and return whether every step in progress ended within the timeout."""
        self._stop.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _run(self, name: str, step: Step, idle_s: float, watch: Watch | None) -> None:
        warnings = DeduplicatingLogger(logger)
        while not self._stop.is_set():
            try:
                seen = watch and watch()
                is_busy = step()
                if warnings.clear():
                    logger.info("%s works again.", name)
                if not is_busy:
                    self._pause(idle_s, watch, seen)
            except Exception as error:
                warnings.warn_once(f"{name} failed and will be retried. {_describe(error)}")
                self._stop.wait(_AFTER_ERROR_S)

    def _pause(self, seconds: float, watch: Watch | None, seen: object) -> None:
        deadline = time.monotonic() + seconds
        while not self._stop.wait(_WATCH_S if watch else seconds):
            if not watch or watch() != seen or time.monotonic() >= deadline:
                return


def _describe(error: Exception) -> str:
    """Describe a step's error without an unexpected one's text, which may hold patient data."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, DBAPIError):
        return describe_failure(error)
    return f"{type(error).__module__}.{type(error).__name__}: run `octopacs doctor`."
