"""How a scan is refused."""


class PoorScanError(Exception):
    """Each of its problems is a sentence or two that says what is wrong with the scan."""

    def __init__(self, *problems: str) -> None:
        super().__init__(" ".join(problems))
        self.problems = list(problems)


class DiscScanError(PoorScanError):
    """It may be a good scan, but not of the macula."""
