"""Errors for an object that cannot be analysed. They are logged, so they hold no patient data."""

from ai.core.codes import ReasonCode


class ReadError(Exception):
    """A file cannot be read as an OCT cube. It carries a reason code and a message for users."""

    def __init__(self, code: ReasonCode, text: str) -> None:
        super().__init__(text)
        self.code = code


class UnreadableError(ReadError):
    """The object is damaged, or lacks a value that must not be guessed. The scan fails."""


class NotAnalyzableError(ReadError):
    """The object is valid, but is not a whole macular cube. The scan is marked skipped."""
