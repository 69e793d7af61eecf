"""Logging that holds no patient data."""

import logging
import traceback
import warnings
from typing import Any

from ai.errors import UserError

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


def describe(error: Exception) -> str:
    """One sentence about an error that nobody planned for, safe to log and to store."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"A file could not be read or written: {error.strerror}."
    return f"Unexpected {type(error).__name__}; the log says where."
