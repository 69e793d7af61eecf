"""Test where the healthy and MS groups differ in thickness. Each person counts once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ai.fshape.groups import Groups

ALPHA = 0.05


@dataclass(frozen=True)
class Contrast:
    """The two groups' maps, compared by Welch's t-test at each point."""

    healthy: NDArray[np.float64]  # (people, points)
    ms: NDArray[np.float64]

    @classmethod
    def of(cls, maps: NDArray[np.float64], groups: Groups) -> "Contrast":
        """Average each person's maps, given for each eye, and split the people by group."""
        by_person, has_ms = groups.by_person(maps), groups.person_has_ms
        return cls(by_person[~has_ms], by_person[has_ms])

    def of_means(self) -> "Contrast":
        """Compare each person's mean over the whole map, in place of each point."""
        return Contrast(self.healthy.mean(1, keepdims=True), self.ms.mean(1, keepdims=True))

    def difference(self) -> NDArray[np.float64]:
        """The MS group's mean minus the healthy group's."""
        return np.asarray(self.ms.mean(0) - self.healthy.mean(0))

    def p_values(self) -> NDArray[np.float64]:
        p = stats.ttest_ind(self.healthy, self.ms, equal_var=False).pvalue
        return np.nan_to_num(np.asarray(p), nan=1)

    def corrected(self) -> NDArray[np.float64]:
        """The p-values after the Benjamini-Hochberg correction of the false discovery rate."""
        return np.asarray(stats.false_discovery_control(self.p_values()))

    def shares(self) -> tuple[float, float]:
        """The fraction of points that are significant, before and after the correction."""
        return float((self.p_values() < ALPHA).mean()), float((self.corrected() < ALPHA).mean())
