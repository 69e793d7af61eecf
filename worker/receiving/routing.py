"""Choose a received object's route by its sender and its header."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pydicom import Dataset

from dicom_io.reading.header import text
from worker.settings.routes import Route

_MAX_LENGTH = 10_240  # DICOM's limit for LT, the longest kind of text that a route can match


def route_for(routes: Sequence[Route], ae_title: str, header: Dataset) -> Route | None:
    """Return the first route whose conditions all hold, or None."""
    for route in routes:
        sender_ok = not route.senders or ae_title in route.senders
        if sender_ok and all(_matches(header, *condition) for condition in route.match.items()):
            return route
    return None


def _matches(header: Dataset, keyword: str, patterns: Sequence[str]) -> bool:
    """Whether an attribute, or any one of its values, matches a pattern, ignoring case. Only * and
    ? are wildcards, as in C-FIND. An absent value counts as empty.
    """
    is_zero = header.get(keyword) == 0  # `text` would return the number 0 as empty
    whole = ("0" if is_zero else text(header, keyword))[:_MAX_LENGTH].casefold()
    return any(
        fnmatchcase(value.strip(), pattern.strip().casefold().replace("[", "[[]"))
        for value in {whole, *whole.split("\\")}
        for pattern in patterns
    )
