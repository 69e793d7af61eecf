"""Logging that holds no patient data."""

import logging
import sys
import threading
import traceback
import warnings
from typing import Any

from ai.core.errors import UserError

# Their messages quote header values.
_SILENCED = ("pydicom", "highdicom", "pynetdicom")


class _Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:  # noqa: N802
        """Where it happened and its type, without the message, which may quote a value."""
        kind, _, stack = ei
        return "".join(traceback.format_tb(stack)) + getattr(kind, "__name__", "")


def set_up_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("worker", "dicom_io"):
        logging.getLogger(name).setLevel(level)
    for name in _SILENCED:
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", module=name)
    # highdicom raises this one on behalf of its caller.
    warnings.filterwarnings("ignore", "The string .* is unlikely to represent")
    warnings.filterwarnings("ignore", "You're running the worker with superuser")  # `serve` says it


def hide_stray_values() -> None:
    """Python itself prints the text of an error that nobody caught, and of a warning."""
    logger = logging.getLogger(__name__)

    def uncaught(kind: Any, error: Any, stack: Any) -> None:
        logger.error("Unexpected error.", exc_info=(kind, error, stack))

    def warned(_: object, kind: type[Warning], file: str, line: int, *__: object) -> None:
        logger.warning("%s at %s:%d.", kind.__name__, file, line)

    sys.excepthook = uncaught
    threading.excepthook = lambda it: uncaught(it.exc_type, it.exc_value, it.exc_traceback)
    sys.unraisablehook = lambda it: uncaught(it.exc_type, it.exc_value, it.exc_traceback)
    vars(warnings)["showwarning"] = warned


class DeduplicatingLogger:
    """A fault that lasts is logged once."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger, self._last = logger, ""

    def say(self, complaint: str) -> None:
        if complaint != self._last:
            self._logger.warning("%s", complaint)
        self._last = complaint

    def clear(self) -> bool:
        """Whether there was one."""
        last, self._last = self._last, ""
        return bool(last)


def describe(error: Exception) -> str:
    """One sentence about an error that nobody planned for, safe to log and to store."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"A file could not be read or written: {error.strerror}."
    return f"Unexpected {type(error).__name__}; the log says where."
