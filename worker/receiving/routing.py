"""Choose an object's route."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pydicom import Dataset

from dicom_io.reading.header import text
from worker.settings.routes import Route

_LONGEST_VALUE = 10_240  # the standard's, for the longest kind of text that a route can name


def route_for(routes: Sequence[Route], ae_title: str, header: Dataset) -> Route | None:
    """The first whose every condition holds."""
    for route in routes:
        from_here = not route.senders or ae_title in route.senders
        if from_here and all(_holds(header, *condition) for condition in route.match.items()):
            return route
    return None


def _holds(header: Dataset, keyword: str, patterns: Sequence[str]) -> bool:
    """Only * and ? are wild, as in C-FIND. An absent value is an empty one."""
    is_zero = header.get(keyword) == 0  # which `text` takes for empty
    whole = ("0" if is_zero else text(header, keyword))[:_LONGEST_VALUE].casefold()
    return any(
        fnmatchcase(value.strip(), pattern.strip().casefold().replace("[", "[[]"))
        for value in {whole, *whole.split("\\")}
        for pattern in patterns
    )
