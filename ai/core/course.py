"""Whether a macula is better, stable or worse than at the last visit, and the limits of noise."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, FiniteFloat

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

# The central subfield's coefficient of repeatability is 20 µm in 601 repeated scans on four makes
# (CLEOPATRA, ARVO 2019), and 6.7% in 68 eyes with oedema (Ophthalmologica 233:186).
CENTER_NOISE_UM, CENTER_NOISE_SHARE = 20.0, 0.07
# The project's own choice: docs/reports.md gives the measurement behind it.
FLUID_NOISE_NL, FLUID_NOISE_SHARE = 5.0, 0.1
# Two standard deviations either side of 270 µm, in eyes without oedema (Chalam, IOVS 53:8154).
THIN_CENTER_UM, THICK_CENTER_UM = 220, 320


def center_limit_um(before_um: ArrayLike) -> NDArray[np.floating[Any]]:
    """The greatest change in total thickness that may be noise."""
    import numpy as np

    return np.asarray(np.fmax(CENTER_NOISE_UM, np.multiply(before_um, CENTER_NOISE_SHARE)))


def fluid_limit_nl(before_nl: float) -> float:
    """The greatest change in a fluid's volume that may be noise."""
    return round(FLUID_NOISE_NL + FLUID_NOISE_SHARE * before_nl, 1)


class CourseVerdict(StrEnum):
    """How IRF, SRF and the central thickness have changed, taken together."""

    BETTER = "better"
    STABLE = "stable"
    WORSE = "worse"
    MIXED = "mixed"  # one is better and another worse
    THINNER = "thinner"  # the centre has lost thickness that was no swelling
    NOT_ASSESSABLE = "not_assessable"  # a withheld value could hide the opposite


class Course(BaseModel, frozen=True):
    """The verdict since the last visit, the changes behind it, and the limits that they passed."""

    verdict: CourseVerdict
    text: str
    center_limit_um: FiniteFloat | None  # None if the central thickness is not compared
    fluid_limits_nl: dict[str, FiniteFloat]  # for each fluid that is compared

    @property
    def headline(self) -> str:
        words = {
            CourseVerdict.MIXED: "Mixed change",
            CourseVerdict.THINNER: "Thinner, not better",
            CourseVerdict.NOT_ASSESSABLE: "Change not assessable",
        }
        return words.get(self.verdict, self.verdict.capitalize())

    def limits_text(self) -> str:
        limits = [f"{nl:g} nL of {name}" for name, nl in self.fluid_limits_nl.items()]
        if self.center_limit_um:
            limits.insert(0, f"{self.center_limit_um:g} um in the central subfield")
        return f"Noise limits: {', '.join(limits)}." if limits else ""
