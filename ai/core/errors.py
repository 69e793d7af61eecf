"""The exceptions for bad input from a user, and for a scan that fails the quality checks."""

from pydantic import ValidationError

from ai.core.codes import QualityProblem


class UserError(Exception):
    """A problem in the user's input or set-up. Its message is shown with no traceback."""


def describe_invalid(error: ValidationError) -> str:
    """Describe the first invalid key of a file. The value is left out, as it may be a secret."""
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        return f"'{key}' is not a known key"
    message = first["msg"].removeprefix("Value error, ")
    return f"'{key}': {message[0].lower()}{message[1:]}" if key else message


class PoorScanError(Exception):
    """Raised for a scan that fails the quality checks. `problems` holds each failed check."""

    def __init__(self, *problems: QualityProblem) -> None:
        super().__init__(" ".join(each.text for each in problems))
        self.problems = list(problems)


class DiscScanError(PoorScanError):
    """Raised for a scan of the optic disc, which may be good but does not show the macula."""
