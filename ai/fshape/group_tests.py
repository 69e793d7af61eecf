"""Where, and in which layers, the two groups differ. Each person counts once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ai.fshape.groups import Groups

LEVEL = 0.05


@dataclass(frozen=True)
class Contrast:
    """Welch's t-test at each point of a map."""

    healthy: NDArray[np.float64]  # (people, points)
    ms: NDArray[np.float64]

    @classmethod
    def of(cls, maps: NDArray[np.float64], groups: Groups) -> "Contrast":
        by_person, has_ms = groups.by_person(maps), groups.person_has_ms
        return cls(by_person[~has_ms], by_person[has_ms])

    def of_means(self) -> "Contrast":
        return Contrast(self.healthy.mean(1, keepdims=True), self.ms.mean(1, keepdims=True))

    def difference(self) -> NDArray[np.float64]:
        """The MS group's mean minus the healthy group's."""
        return np.asarray(self.ms.mean(0) - self.healthy.mean(0))

    def p_values(self) -> NDArray[np.float64]:
        p = stats.ttest_ind(self.healthy, self.ms, equal_var=False).pvalue
        return np.nan_to_num(np.asarray(p), nan=1)

    def corrected(self) -> NDArray[np.float64]:
        """Benjamini and Hochberg's, which bounds the share of false points among those found."""
        return np.asarray(stats.false_discovery_control(self.p_values()))

    def shares(self) -> tuple[float, float]:
        """Of points that are significant: before the correction, and after it."""
        return float((self.p_values() < LEVEL).mean()), float((self.corrected() < LEVEL).mean())
