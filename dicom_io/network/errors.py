"""Why a peer did not do what we asked. Each text is one sentence, and quotes nothing it sent."""


class SendError(Exception):
    """The peer has not got this object, or did not answer this question."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class UnreachableError(SendError):
    """Any other request would fail in the same way."""


class RejectedError(UnreachableError):
    """The peer answers, but not to us."""


class NoAnswerError(SendError):
    """The peer may have done it all the same."""
