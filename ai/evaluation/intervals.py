"""95% intervals that count people, since one person's B-scans are alike."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ai.evaluation.trial_result import Row

T = TypeVar("T")
_RESAMPLES = 1000
_LEAST_PEOPLE = 3


def with_interval(
    label: str, items: Sequence[T], people: Sequence[str], figures: Callable[[list[T]], Row]
) -> dict[str, Row]:
    """The figures of all items, and their percentile interval when people are drawn again."""
    groups: dict[str, list[T]] = {}
    for person, item in zip(people, items, strict=True):
        groups.setdefault(person, []).append(item)
    whole, each = figures(list(items)), list(groups.values())
    if len(each) < _LEAST_PEOPLE or not whole:
        return {label: whole}
    draws = np.random.default_rng(0).integers(len(each), size=(_RESAMPLES, len(each)))
    drawn = [figures([item for k in draw for item in each[k]]) for draw in draws]
    ends = {
        name: np.percentile([row[name] for row in drawn if name in row], [2.5, 97.5]).tolist()
        for name in whole
    }
    low, high = ({name: pair[k] for name, pair in ends.items()} for k in (0, 1))
    return {label: whole, f"{label}: 95% from": low, f"{label}: 95% to": high}
