"""Put lines on the retina in order, and make sure that they form an even raster."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from dicom_io.core.errors import NotAnalyzableError

ALIGNED_MM = 0.1
NOT_PARALLEL = (
    "The B-scans are not parallel lines, as in a radial or circle scan. Only macular cubes are "
    "analysed."
)


@dataclass(frozen=True)
class Placement:
    """The way from the source's frames and pixels to the canonical volume, and back."""

    order: NDArray[np.intp]  # the source frame of each canonical B-scan
    mirrored: bool

    def to_canonical(self, frames: NDArray[Any]) -> NDArray[Any]:
        return self._turned(frames, self.order)

    def to_source(self, bscans: NDArray[Any]) -> NDArray[Any]:
        return self._turned(bscans, np.argsort(self.order))

    def _turned(self, stack: NDArray[Any], order: NDArray[np.intp]) -> NDArray[Any]:
        """Without a copy, if the frames run one way or the other."""
        stack = stack[..., ::-1] if self.mirrored else stack
        for way in (1, -1):
            if (np.diff(order) == way).all():
                return stack[::way]
        return stack[order]


@dataclass(frozen=True)
class Lines:
    """Each frame's start, and the unit vector of its columns: mm to the patient's left, and up."""

    starts: NDArray[np.float64]
    directions: NDArray[np.float64]
    grain_mm: float = 0  # to which the starts were rounded


@dataclass(frozen=True)
class Stack:
    placement: Placement
    between_mm: float
    angle_deg: float


def stack_of(lines: Lines, eye: Eye) -> Stack:
    nasal = (1 if eye == Eye.RIGHT else -1, 1)
    starts, directions = lines.starts * nasal, lines.directions * nasal
    if (directions @ directions[0] < math.cos(math.radians(1))).any():
        raise NotAnalyzableError(ReasonCode.NOT_A_RASTER, NOT_PARALLEL)
    along = directions.mean(0) / np.linalg.norm(directions.mean(0))
    mirrored = bool(along.sum() < 0)
    x, y = -along if mirrored else along
    offsets = starts @ (-y, x)
    # Rounded, two neighbours can share a place. They then keep the way that the others run.
    order = np.lexsort([np.arange(len(offsets)) * np.sign(offsets[-1] - offsets[0]), offsets])
    between_mm = float(np.ptp(offsets)) / (len(offsets) - 1)
    even = offsets.min() + between_mm * np.arange(len(offsets))
    slack_mm = max(0.3 * between_mm, lines.grain_mm)
    if between_mm < 0.001:
        raise NotAnalyzableError(
            ReasonCode.NOT_A_RASTER, "The B-scans all lie on one line, so they are not a cube."
        )
    if np.abs(offsets[order] - even).max() > slack_mm or np.ptp(starts @ along) > ALIGNED_MM:
        raise NotAnalyzableError(
            ReasonCode.UNEVEN_RASTER,
            "The B-scans are not evenly spaced and aligned. Some may be missing from the export.",
        )
    return Stack(Placement(order, mirrored), between_mm, math.degrees(math.atan2(y, x)))
