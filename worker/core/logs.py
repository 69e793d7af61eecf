"""Logging that holds no patient data."""

import logging
import sys
import threading
import traceback
import warnings
from typing import Any

from ai.core.errors import UserError

# These libraries' messages quote DICOM header values, which may be patient data.
_SILENCED = ("pydicom", "highdicom", "pynetdicom")


class _Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:  # noqa: N802
        """Format the traceback and the type, but not the message: it may quote patient data."""
        kind, _, stack = ei
        return "".join(traceback.format_tb(stack)) + getattr(kind, "__name__", "")


def set_up_logging() -> None:
    """Log to stderr, and silence the libraries whose messages may hold patient data."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("worker", "dicom_io"):
        logging.getLogger(name).setLevel(logging.INFO)
    for name in _SILENCED:
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", module=name)
    # highdicom attributes this warning to its caller, so the module filter above misses it.
    warnings.filterwarnings("ignore", "The string .* is unlikely to represent")
    # Celery's warning about root repeats the one that `serve` gives.
    warnings.filterwarnings("ignore", "You're running the worker with superuser")


def redact_uncaught_errors() -> None:
    """Log uncaught exceptions and warnings without their text. By default Python prints it, and it
    may quote patient data.
    """
    logger = logging.getLogger(__name__)

    def log_error(kind: Any, error: Any, stack: Any) -> None:
        logger.error("Unexpected error.", exc_info=(kind, error, stack))

    def log_warning(_: object, kind: type[Warning], file: str, line: int, *__: object) -> None:
        logger.warning("%s at %s:%d.", kind.__name__, file, line)

    sys.excepthook = log_error
    threading.excepthook = lambda it: log_error(it.exc_type, it.exc_value, it.exc_traceback)
    sys.unraisablehook = lambda it: log_error(it.exc_type, it.exc_value, it.exc_traceback)
    vars(warnings)["showwarning"] = log_warning


class DeduplicatingLogger:
    """Drops a warning that repeats the previous one, so that a lasting fault is logged once."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger, self._last = logger, ""

    def warn_once(self, message: str) -> None:
        if message != self._last:
            self._logger.warning("%s", message)
        self._last = message

    def clear(self) -> bool:
        """Forget the last warning, and return whether there was one."""
        last, self._last = self._last, ""
        return bool(last)


def describe_error(error: Exception) -> str:
    """Describe an exception in one sentence without patient data, safe to log and to store."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"A file could not be read or written: {error.strerror}."
    return f"Unexpected {type(error).__name__}; the log has the traceback."
