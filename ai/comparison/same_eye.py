"""Decide from their retinal vessels whether two scans show the same eye, and align them."""

import struct
import zlib
from dataclasses import astuple, dataclass
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ai.comparison.registration import register
from ai.comparison.vessel_image import VesselImage
from ai.comparison.vessel_tracing import clarity
from ai.core.volume import Raster

MIN_CLARITY = 0.5
MIN_SAME_SCORE, MAX_DIFFERENT_SCORE = 1.2, 1.0
MIN_OVERLAP_MM2 = 6

_FORMAT = 1
_HEADER = struct.Struct("<H4d?8d")
MAX_LEVEL, UNREADABLE = 15, 255  # few levels compress well, and the noise is over one level


class EyeMatch(StrEnum):
    """Whether two scans show the same eye."""

    SAME = "same"
    DIFFERENT = "different"
    UNSURE = "unsure"


@dataclass(frozen=True)
class VesselPattern:
    """A scan's en-face map of vessel shadows, and the centre of its grid.

    The map's cells follow the scan's canonical raster. `first`, `step` and `center` are given as
    (B-scan, column) of the canonical volume.
    """

    raster: Raster
    center: tuple[float, float]
    first: tuple[float, float]  # the middle of the first cell
    step: tuple[float, float]  # from one cell to the next
    shape: tuple[int, int]
    levels: bytes  # one for each cell: 0 to MAX_LEVEL, higher under a vessel; or UNREADABLE

    def to_bytes(self) -> bytes:
        """Encode the pattern for storage. `from_bytes` restores it exactly."""
        numbers = *astuple(self.raster), *self.center, *self.first, *self.step, *self.shape
        return _HEADER.pack(_FORMAT, *numbers) + zlib.compress(self.levels)

    @classmethod
    def from_bytes(cls, encoded: bytes) -> Self:
        """Decode a stored pattern. Raise ValueError if it is damaged or of an unknown format."""
        try:
            version, *n = _HEADER.unpack_from(encoded)
            if version != _FORMAT:
                raise ValueError(f"The vessel pattern has the unknown format {version}.")
            levels = zlib.decompress(encoded[_HEADER.size :])
        except (struct.error, zlib.error) as error:
            raise ValueError("The vessel pattern is damaged.") from error
        if not np.isfinite(n).all() or n[11] * n[12] != len(levels):
            raise ValueError("The vessel pattern is damaged.")
        shape = int(n[11]), int(n[12])
        return cls(Raster(*n[:5]), (n[5], n[6]), (n[7], n[8]), (n[9], n[10]), shape, levels)

    @property
    def cell_mm(self) -> tuple[float, float]:
        """A cell's size across the B-scans, and along them."""
        return self.step[0] * self.raster.between_mm, self.step[1] * self.raster.lateral_mm

    @property
    def center_cell(self) -> tuple[float, float]:
        """The grid centre's row and column in the map."""
        row, column = (np.subtract(self.center, self.first) / self.step).tolist()
        return row, column

    def shadows(self) -> NDArray[np.float32]:
        """The level of each cell; NaN where the scan was unreadable."""
        levels = np.frombuffer(self.levels, np.uint8).reshape(self.shape)
        return np.where(levels == UNREADABLE, np.nan, levels).astype(np.float32)


@dataclass(frozen=True)
class Alignment:
    """The verdict on two vessel patterns, and the score behind it.

    `center` is the earlier scan's grid centre as (B-scan, column) of the later scan's canonical
    volume. It is set only if the verdict is SAME.
    """

    verdict: EyeMatch
    score: float
    center: tuple[float, float] | None = None


def match_patterns(earlier: VesselPattern, later: VesselPattern) -> Alignment:
    """Judge whether two patterns are of one eye, and if so carry the earlier grid centre over."""
    if (
        min(clarity(np.nan_to_num(each.shadows()), each.cell_mm) for each in (earlier, later))
        < MIN_CLARITY
    ):
        return Alignment(EyeMatch.UNSURE, 0.0)
    fixed, moving = (
        VesselImage(each.shadows(), each.cell_mm, each.center_cell, each.raster.angle_deg)
        for each in (later, earlier)
    )
    poses = [register(fixed.at, moving.at)]
    if not (earlier.raster.knows_up and later.raster.knows_up):
        poses.append(register(fixed.at, moving.at_upside_down))
    pose = max(poses, key=lambda each: each.score)
    if pose.overlap_mm2 < MIN_OVERLAP_MM2 or MAX_DIFFERENT_SCORE < pose.score < MIN_SAME_SCORE:
        return Alignment(EyeMatch.UNSURE, pose.score)
    if pose.score <= MAX_DIFFERENT_SCORE:
        return Alignment(EyeMatch.DIFFERENT, pose.score)
    cell = fixed.cells(np.array(pose.shift_mm, np.float32))
    bscan, column = (np.add(later.first, cell * later.step)).tolist()
    return Alignment(EyeMatch.SAME, pose.score, (bscan, column))
