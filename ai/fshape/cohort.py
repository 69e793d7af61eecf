"""Fit a classifier folder from a cohort's measured eyes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ai.errors import UserError
from ai.fshape.classifier import Classifier, fit_classifier
from ai.fshape.cross_validation import FOLDS, cross_validate
from ai.fshape.mesh import EyeMaps, FShape, Region
from ai.models.cards import CrossValidation

LEAST_PEOPLE = FOLDS  # in each group


@dataclass(frozen=True)
class CohortEye:
    name: str
    person: str
    has_ms: bool
    make: str
    maps: EyeMaps


@dataclass(frozen=True)
class Cohort:
    """Eyes that all cover the region."""

    eyes: list[CohortEye]
    region: Region

    def __post_init__(self) -> None:
        check_groups([(eye.person, eye.has_ms) for eye in self.eyes])

    def cross_validate(self, on_fold: Callable[[], None]) -> CrossValidation:
        people, has_ms = [e.person for e in self.eyes], np.array([e.has_ms for e in self.eyes])
        return cross_validate(self._shapes(), people, has_ms, on_fold)

    def fit(self) -> Classifier:
        return fit_classifier(self._shapes(), np.array([eye.has_ms for eye in self.eyes]))

    def _shapes(self) -> list[FShape]:
        return [self.region.fshape(eye.maps) for eye in self.eyes]


def check_groups(members: list[tuple[str, bool]]) -> None:
    """Take each eye's person, and whether they have MS."""
    healthy, ms = ({who for who, label in members if label == group} for group in (False, True))
    if both := healthy & ms:
        raise UserError(f"Subject {min(both)} is labelled both healthy and MS.")
    if min(len(healthy), len(ms)) < LEAST_PEOPLE:
        raise UserError(
            f"The cohort has {len(healthy)} usable healthy people and {len(ms)} with MS, and "
            f"each group needs at least {LEAST_PEOPLE}."
        )
