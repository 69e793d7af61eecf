"""Where an eye's thickness lies among a reference cohort's, at the patient's age."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from pydantic import BaseModel, FiniteFloat

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Band(StrEnum):
    """The range of percentiles that a value is in."""

    BELOW_1 = "below_1"
    BELOW_5 = "below_5"  # and above the 1st, if the reference supports that percentile
    WITHIN = "within"
    ABOVE_95 = "above_95"


class Rank(BaseModel, frozen=True):
    """One zone's band, and the limits behind it."""

    band: Band
    limits_um: dict[int, FiniteFloat]  # by percentile: those of 1, 5, 50 and 95 that are supported


class Norms(BaseModel, frozen=True):
    """A scan's ranks in a reference, or the reason that it has none."""

    ranks: dict[str, dict[str, Rank]] = {}  # by structure, then zone, as `thickness_um`
    reason: str | None = None  # set if `ranks` is empty
    reference: str  # one sentence on the cohort and how it was measured, to print with the ranks
    reference_sha256: str
    age: FiniteFloat | None = None


@dataclass(frozen=True)
class DeviationMap:
    """GCIPL against a reference, at each point of the F-shape atlas as it lies on this eye."""

    points: NDArray[np.float64]  # (n, 2), in mm from the fovea; x is nasal and y is superior
    triangles: NDArray[np.int64]
    um: NDArray[np.float64]  # the thickness less the reference's median; negative where thinner
    bands: NDArray[np.uint8]  # indices into `list(Band)`
