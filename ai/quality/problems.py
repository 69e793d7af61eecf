"""How a scan is refused."""

from ai.codes import QualityProblem


class PoorScanError(Exception):
    """A scan that fails quality, with each check that it failed."""

    def __init__(self, *problems: QualityProblem) -> None:
        super().__init__(" ".join(each.text for each in problems))
        self.problems = list(problems)


class DiscScanError(PoorScanError):
    """It may be a good scan, but not of the macula."""
