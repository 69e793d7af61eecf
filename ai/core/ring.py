"""A ring scan: one circular B-scan about the optic disc, and its sectors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, FiniteFloat

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

PRNFL, GLOBAL = "pRNFL", "global"  # the peripapillary RNFL, and its mean around the whole circle
USUAL_DIAMETER_MM = 3.5  # the published thresholds are for this circle
SWOLLEN_UM = 140  # of the global mean; over 99.5% of eyes without glaucoma have less
# Each sector's start and end as Spectralis divides them, in degrees from temporal through superior.
SECTORS = {
    "temporal": (-45, 45),
    "temporal_superior": (45, 85),
    "nasal_superior": (85, 125),
    "nasal": (125, 235),
    "nasal_inferior": (235, 275),
    "temporal_inferior": (275, 315),
}


class Ring(BaseModel, frozen=True):
    """Which circle of an object was measured."""

    diameter_mm: FiniteFloat
    frame: int  # in the source, from 1


class OtherRing(Ring, frozen=True):
    """A further circle of the same object. It is reported, but never ranked or compared."""

    prnfl_um: dict[str, FiniteFloat | None] | None  # None if the circle failed a check


class Circle(Ring, frozen=True):
    """Where a circular B-scan's evenly spaced columns lie about the disc."""

    start_deg: FiniteFloat | None = None  # of column 0, as `SECTORS` counts; None if unknown
    is_reversed: bool = False  # whether the columns run from temporal through inferior

    @property
    def ring(self) -> Ring:
        return Ring(diameter_mm=round(self.diameter_mm, 2), frame=self.frame)

    def lateral_mm(self, columns: int) -> float:
        return math.pi * self.diameter_mm / columns

    def order(self, columns: int) -> NDArray[np.intp]:
        """Return the source's columns from temporal through superior, or as they are if the
        circle's start is unknown.
        """
        import numpy as np

        steps = np.arange(columns) - round((self.start_deg or 0) / 360 * columns)
        return (-steps if self.is_reversed else steps) % columns

    def to_source(self, values: NDArray[Any]) -> NDArray[Any]:
        """Put values whose last axis runs as `order` gives it back into the source's columns."""
        return values[..., self.order(values.shape[-1]).argsort()]
