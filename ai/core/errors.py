"""The error that a user can act on."""

from pydantic import ValidationError

from ai.core.codes import QualityProblem


class UserError(Exception):
    """A fault in the user's input or set-up. Its text is one sentence, shown with no traceback."""


def first_fault(error: ValidationError) -> str:
    """Name the first bad key of a validated file. The value is left out: it may be a secret."""
    fault = error.errors()[0]
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "extra_forbidden":
        return f"'{key}' is not a known key"
    message = fault["msg"].removeprefix("Value error, ")
    return f"'{key}': {message[0].lower()}{message[1:]}" if key else message


class PoorScanError(Exception):
    """A scan that fails quality, with each check that it failed."""

    def __init__(self, *problems: QualityProblem) -> None:
        super().__init__(" ".join(each.text for each in problems))
        self.problems = list(problems)


class DiscScanError(PoorScanError):
    """It may be a good scan, but not of the macula."""
