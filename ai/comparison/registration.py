"""Find the turn and shift that lay one en-face image best on another, by cross-correlation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use
from numpy.typing import NDArray

PIXEL_MM = 0.045
MAX_TURN_DEG = 12  # head tilt and cyclotorsion differ by a few degrees between visits
_TURN_STEP_DEG = 2
MAX_SHIFT_MM = 2.0  # between the two centres, of which one may be only the middle of its scan
_HALF, _PADDED = 72, 192  # pixels: 3.2 mm to each side, and room for the largest shift

Points = NDArray[np.float32]  # (2, ...): x and y in mm
Image = Callable[[Points], NDArray[np.float32]]  # the value at each point; 0 where it has none


@dataclass(frozen=True)
class Pose:
    """Where a moving image lies on a fixed one, and how well the two agree there."""

    turn_deg: float
    shift_mm: tuple[float, float]  # the moving image's origin, in the fixed image
    correlation: float
    overlap_mm2: float

    @property
    def score(self) -> float:
        """The correlation, weighted so that its size by chance does not depend on the overlap."""
        return self.correlation * float(np.sqrt(self.overlap_mm2))


def register(fixed: Image, moving: Image) -> Pose:
    """Return the best pose of `moving` on `fixed`. Both must have a local mean of 0."""
    axis = np.arange(-_HALF, _HALF + 1, dtype=np.float32) * PIXEL_MM
    points = np.stack(np.meshgrid(axis, axis))
    target = _spectra(fixed(points))

    def best_at(turn_deg: float) -> Pose:
        return _best_shift(target, _spectra(moving(turned(points, -turn_deg))), turn_deg)

    turns = range(-MAX_TURN_DEG + 1, MAX_TURN_DEG, _TURN_STEP_DEG)
    best = max(map(best_at, turns), key=lambda pose: pose.score)
    finer = [best_at(best.turn_deg + step * _TURN_STEP_DEG / 3) for step in (-1, 1)]
    return max([best, *finer], key=lambda pose: pose.score)


def turned(points: Points, degrees: float) -> Points:
    """Turn points about the origin, from x towards y."""
    (x, y), cos, sin = points, math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.stack([x * cos - y * sin, x * sin + y * cos])


def _spectra(image: NDArray[np.float32]) -> NDArray[np.complex64]:
    """The Fourier transforms of an image, and of the mask of its values."""
    return np.asarray(scipy.fft.rfft2(np.stack([image, image != 0]), (_PADDED, _PADDED)))


def _best_shift(fixed: NDArray[np.complex64], moving: NDArray[np.complex64], turn: float) -> Pose:
    reach = round(MAX_SHIFT_MM / PIXEL_MM)
    shifts = np.arange(-reach, reach + 1)
    products, counts = scipy.fft.irfft2(fixed * moving.conj())[:, shifts][:, :, shifts]
    counts = counts.clip(1)
    best = np.unravel_index((products / np.sqrt(counts)).argmax(), products.shape)
    y, x = (float(shifts[index] * PIXEL_MM) for index in best)
    count = float(counts[best])
    return Pose(turn, (x, y), float(products[best]) / count, count * PIXEL_MM**2)
