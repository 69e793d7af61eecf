"""Bootstrap 95% intervals by person, since one person's B-scans are not independent."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ai.evaluation.results import Row

T = TypeVar("T")
_RESAMPLES = 1000
_MIN_PEOPLE = 3


def with_interval(
    label: str, items: Sequence[T], people: Sequence[str], metrics: Callable[[list[T]], Row]
) -> dict[str, Row]:
    """Return a row of `metrics` over all items, and two rows for the ends of its interval.

    `people` names each item's person. With fewer than three people, there is no interval.
    """
    groups: dict[str, list[T]] = {}
    for person, item in zip(people, items, strict=True):
        groups.setdefault(person, []).append(item)
    overall, clusters = metrics(list(items)), list(groups.values())
    if len(clusters) < _MIN_PEOPLE or not overall:
        return {label: overall}
    draws = np.random.default_rng(0).integers(len(clusters), size=(_RESAMPLES, len(clusters)))
    drawn = [metrics([item for k in draw for item in clusters[k]]) for draw in draws]
    ends = {
        name: np.percentile([row[name] for row in drawn if name in row], [2.5, 97.5]).tolist()
        for name in overall
    }
    low, high = ({name: pair[k] for name, pair in ends.items()} for k in (0, 1))
    return {label: overall, f"{label}: 95% from": low, f"{label}: 95% to": high}
