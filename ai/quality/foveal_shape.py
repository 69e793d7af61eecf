"""Check the stated spacing against the foveal pit and the ganglion cell ring.

Both are nearly round, and vary little in size. Disease can deform either, so both must show the
same fault, and an eye without a clear pit and a whole ring is not judged.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ai.core.anatomy import ILM, ISM_ISE
from ai.core.codes import QualityCode, QualityProblem
from ai.measure.maps import FovealFrame, Map
from ai.quality.cube import SegmentedCube

_RADII_MM = np.arange(0, 4.5, 0.025)
_FAN_DEG = np.arange(-12, 13, 3)
_MIN_DIP_UM = 25  # of a clear pit, below the retina on every side; a healthy one has about 120
_DIP_WITHIN_MM = 1.5
_MIN_RISE_UM = 25  # of GCIPL from the pit to the ring; a healthy eye has about 80
_MIN_RISE_SHARE = 0.55  # of the highest side's rise; a lower side has lost its ring
_CREST = 0.85  # the ring is where GCIPL has over this share of its rise
_USUAL_ELONGATION = np.array([1.1, 1.25])  # the pit's width over its height, and the ring's
MAX_STRETCH = 1.4  # midway, as a factor, between a true spacing and one that is half or double
MIN_RING_MM, MAX_RING_MM = 1.35, 3.0  # the ring is about 2.3 mm wide and 1.8 mm high
MIN_PIT_MM, MAX_PIT_MM = 0.5, 1.05  # the pit is about 0.7 mm wide at half its depth


@dataclass(frozen=True)
class FovealShape:
    """The diameters in mm of the pit and of the ring: along the B-scans, and across them."""

    pit_mm: tuple[float, float]
    ring_mm: tuple[float, float]

    def stretch(self, angle_deg: float) -> list[float]:
        """How many times longer across the B-scans than usual the pit is, and the ring."""
        usual = _USUAL_ELONGATION ** -np.cos(np.radians(2 * angle_deg))
        along, across = np.transpose([self.pit_mm, self.ring_mm])
        return [float(each) for each in across / along / usual]


def scale_problems(cube: SegmentedCube, pit: FovealFrame) -> Iterator[QualityProblem]:
    """Yield a problem if the pit and the ring are both far from round, or from their size."""
    if not has_clear_pit(cube, pit) or not (shape := foveal_shape(cube.gcipl, pit)):
        return
    stretch, ring = shape.stretch(cube.raster.angle_deg), shape.ring_mm
    is_oval = min(stretch) > MAX_STRETCH or max(stretch) < 1 / MAX_STRETCH
    is_small = max(ring) < MIN_RING_MM and max(shape.pit_mm) < MIN_PIT_MM
    is_large = min(ring) > MAX_RING_MM and min(shape.pit_mm) > MAX_PIT_MM
    if is_oval or is_small or is_large:
        yield QualityProblem(
            QualityCode.WRONG_SCALE,
            f"The stated spacing, {cube.raster.between_mm:.3f} mm between B-scans and "
            f"{cube.raster.lateral_mm:.4f} mm between A-scans, does not fit the retina. It makes "
            f"the ganglion cell ring {ring[0]:.1f} mm along the B-scans and {ring[1]:.1f} mm "
            "across them, but the ring is nearly round and about 2 mm wide. Check the device's "
            "export.",
        )


def has_clear_pit(cube: SegmentedCube, pit: FovealFrame) -> bool:
    """Whether the retina above the photoreceptors dips at the fovea, as a swollen one does not."""
    rays = _rays(cube.thickness(ILM, ISM_ISE), pit)[:, _RADII_MM <= _DIP_WITHIN_MM]
    return bool((np.fmax.reduce(rays, 1) - rays[:, 0] >= _MIN_DIP_UM).all())


def foveal_shape(gcipl: Map, pit: FovealFrame) -> FovealShape | None:
    """Measure the pit at half its depth, and the ring at its crest. None without a whole ring."""
    rays = _rays(gcipl, pit)
    rays -= rays[0, 0]
    rises = np.fmax.reduce(rays, 1)
    if not rises.min() >= max(_MIN_RISE_UM, _MIN_RISE_SHARE * rises.max()):
        return None
    walls, crests = [], []
    for ray, rise in zip(rays, rises, strict=True):
        above = np.nan_to_num(ray - _CREST * rise).clip(0)
        if not (ray[np.flatnonzero(above)[-1] :] < _CREST * rise).any():
            return None  # the scan ends before the ring does
        walls.append(_RADII_MM[(ray > rises.min() / 2).argmax()])
        crests.append(np.average(_RADII_MM, weights=above))
    pit_mm, ring_mm = ((float(mm[0] + mm[2]), float(mm[1] + mm[3])) for mm in (walls, crests))
    return FovealShape(pit_mm, ring_mm)


def _rays(values: Map, pit: FovealFrame) -> Map:
    """Four profiles outwards from the pit, a quarter turn apart. The first follows the B-scans."""
    angles = np.radians(pit.raster.angle_deg + np.add.outer([0, 90, 180, 270], _FAN_DEG))[..., None]
    fans = pit.sample(values, _RADII_MM * np.cos(angles), _RADII_MM * np.sin(angles))
    counts = np.isfinite(fans).sum(1)
    return np.asarray(np.nansum(fans, 1) / np.where(counts > len(_FAN_DEG) / 2, counts, np.nan))
