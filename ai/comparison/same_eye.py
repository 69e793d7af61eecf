"""Decide from their vessel patterns whether two scans show the same eye, and align them."""

import math
import struct
import zlib
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from ai.comparison.registration import overlap_mm2, register
from ai.comparison.vessel_image import Cells, VesselImage, VesselMap
from ai.core.eye_match import EyeMatch
from ai.core.volume import Raster

MIN_CLARITY = 0.08  # half that of the faintest training cube; noise gives about 0
# The best of all poses scores 4 to 5 by chance. Between the two limits, the verdict is UNSURE.
MAX_DIFFERENT_SCORE, MIN_SAME_SCORE = 6.5, 7.5
MIN_OVERLAP_MM2 = 5  # a 3 mm cube has about 6
MIN_DIFFERENT_MM2 = 12  # in a smaller overlap, one eye's visits can score as low as chance
MAX_DIFFERENT_ANGLE_DEG = 30  # between rasters; each shows mainly the vessels that cross its lines

_FORMAT = 1
_HEADER = struct.Struct("<H4d?6d2H")
_LEVELS_PER_SD, _MAX_LEVEL, _UNREADABLE = 1.5, 4, -128  # few levels compress well

Position = tuple[float, float]  # (B-scan, column) in a canonical volume


@dataclass(frozen=True)
class VesselPattern:
    """A scan's en-face vessel maps, on cells of its canonical raster, and its grid centre."""

    raster: Raster
    center: Position
    first: Position  # the middle of the first cell
    step: Position  # from one cell to the next
    shape: tuple[int, int]  # of each map
    levels: bytes  # a signed byte for each cell of each VesselMap

    @classmethod
    def of(
        cls, maps: Cells, raster: Raster, center: Position, first: Position, step: Position
    ) -> Self:
        """Build a pattern from maps in standard deviations, which are NaN where unreadable."""
        levels = (maps * _LEVELS_PER_SD).round().clip(-_MAX_LEVEL, _MAX_LEVEL)
        encoded = np.nan_to_num(levels, nan=_UNREADABLE).astype(np.int8).tobytes()
        return cls(raster, center, first, step, (maps.shape[1], maps.shape[2]), encoded)

    def to_bytes(self) -> bytes:
        """Encode the pattern for storage. `from_bytes` restores it exactly."""
        numbers = *astuple(self.raster), *self.center, *self.first, *self.step, *self.shape
        return _HEADER.pack(_FORMAT, *numbers) + zlib.compress(self.levels)

    @classmethod
    def from_bytes(cls, encoded: bytes) -> Self:
        """Decode a stored pattern. Raise ValueError if it is damaged or of an unknown format."""
        try:
            version, *n, rows, columns = _HEADER.unpack_from(encoded)
            if version != _FORMAT:
                raise ValueError(f"The vessel pattern has the unknown format {version}.")
            levels = zlib.decompress(encoded[_HEADER.size :])
        except (struct.error, zlib.error) as error:
            raise ValueError("The vessel pattern is damaged.") from error
        if not np.isfinite(n).all() or len(VesselMap) * rows * columns != len(levels):
            raise ValueError("The vessel pattern is damaged.")
        positions = (n[5], n[6]), (n[7], n[8]), (n[9], n[10])
        return cls(Raster(*n[:5]), *positions, (rows, columns), levels)

    def maps(self) -> Cells:
        """Each VesselMap, in standard deviations; NaN where the scan was unreadable."""
        levels = np.frombuffer(self.levels, np.int8).reshape(len(VesselMap), *self.shape)
        return np.where(levels == _UNREADABLE, np.nan, levels / _LEVELS_PER_SD).astype(np.float32)

    def clarity(self) -> float:
        """The correlation of the bulges with the shadows. Vessels make both, and noise does not."""
        bulge, shadow = np.nan_to_num(self.maps()[[VesselMap.BULGE, VesselMap.SHADOW]])
        norm = math.sqrt((bulge**2).sum() * (shadow**2).sum())
        return float((bulge * shadow).sum()) / norm if norm else 0.0

    def image(self) -> VesselImage:
        """The maps in mm about the grid centre."""
        cell_mm = self.step[0] * self.raster.between_mm, self.step[1] * self.raster.lateral_mm
        row, column = (np.subtract(self.center, self.first) / self.step).tolist()
        return VesselImage(self.maps(), cell_mm, (row, column), self.raster.angle_deg)


@dataclass(frozen=True)
class Alignment:
    """The verdict on two vessel patterns, and its score: 0 if they could not be compared.

    `center` is the earlier scan's grid centre, in the later scan. It is set only if SAME.
    """

    verdict: EyeMatch
    score: float
    center: Position | None = None


def match_patterns(earlier: VesselPattern, later: VesselPattern) -> Alignment:
    """Judge whether two patterns are of one eye, and if so carry the earlier grid centre over."""
    if min(earlier.clarity(), later.clarity()) < MIN_CLARITY:
        return Alignment(EyeMatch.UNSURE, 0.0)
    before, after = earlier.image(), later.image()
    if (shared_mm2 := overlap_mm2(before.at, after.at)) < MIN_OVERLAP_MM2:
        return Alignment(EyeMatch.UNSURE, 0.0)
    may_flip = not (earlier.raster.knows_up and later.raster.knows_up)
    # The content decides which image moves, so that the order of the visits changes no verdict.
    if earlier.levels <= later.levels:
        found = register(after.at, before.at, may_flip=may_flip)
        carry = found.pose.to_fixed
    else:
        found = register(before.at, after.at, may_flip=may_flip)
        carry = found.pose.to_moving
    if found.score >= MIN_SAME_SCORE:
        cell = after.cells(carry(np.zeros(2, np.float32)))
        bscan, column = np.add(later.first, cell * later.step).tolist()
        return Alignment(EyeMatch.SAME, found.score, (bscan, column))
    apart_deg = abs((earlier.raster.angle_deg - later.raster.angle_deg + 90) % 180 - 90)
    could_match = shared_mm2 >= MIN_DIFFERENT_MM2 and apart_deg <= MAX_DIFFERENT_ANGLE_DEG
    differs = could_match and found.score <= MAX_DIFFERENT_SCORE
    return Alignment(EyeMatch.DIFFERENT if differs else EyeMatch.UNSURE, found.score)
