"""Why an object gives no result. These texts are logged, so they never quote a patient's values."""

from ai.core.codes import ReasonCode


class ReadError(Exception):
    """A file that cannot be read as a cube, with the code of the reason and a sentence."""

    def __init__(self, code: ReasonCode, text: str) -> None:
        super().__init__(text)
        self.code = code


class UnreadableError(ReadError):
    """The object is damaged, or lacks something that may not be guessed. Its scan fails."""


class NotAnalyzableError(ReadError):
    """The object is sound, but is not a raster of B-scans. Its scan is skipped."""
