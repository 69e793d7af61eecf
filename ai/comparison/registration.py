"""Find the pose that lays one en-face image best on another, by cross-correlation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import scipy  # its submodules load on first use
from numpy.typing import NDArray

_TURNS_DEG = range(-12, 13, 3)  # head tilt and cyclotorsion differ by a few degrees between visits
_SCALES = (1 / 1.05, 1.0, 1.05)  # devices estimate an eye's magnification differently
_PIXEL_MM = 0.05
# In pixels. A shift may be 2 mm, since a centre may be a false fovea or the middle of its scan.
_HALF_SIDE, _MAX_SHIFT, _PADDED = 64, 40, 180
_SHIFTS = np.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
_AXIS_MM = np.arange(-_HALF_SIDE, _HALF_SIDE + 1, dtype=np.float32) * _PIXEL_MM

Points = NDArray[np.float32]  # (2, ...): x and y in mm
# The value of each channel at each point. The last channel is 1 where the others are known.
Image = Callable[[Points], NDArray[np.float32]]


@dataclass(frozen=True)
class Pose:
    """Where a moving image lies on a fixed one: y flipped or not, turned, scaled, shifted."""

    flipped: bool
    turn_deg: float
    shift_mm: tuple[float, float] = (0, 0)
    scale: float = 1

    def to_fixed(self, points: Points) -> Points:
        x, y = turned(_flipped(points, self.flipped), self.turn_deg) * self.scale
        return np.stack([x + self.shift_mm[0], y + self.shift_mm[1]])

    def to_moving(self, points: Points) -> Points:
        unshifted = np.stack([points[0] - self.shift_mm[0], points[1] - self.shift_mm[1]])
        return _flipped(turned(unshifted / self.scale, -self.turn_deg), self.flipped)


@dataclass(frozen=True)
class Registration:
    """The best pose, and its correlation in standard deviations of that of all the poses."""

    pose: Pose
    score: float


def register(fixed: Image, moving: Image, *, may_flip: bool) -> Registration:
    """Find the best pose of `moving` on `fixed`. Each channel must have a local mean of 0."""
    points = np.stack(np.meshgrid(_AXIS_MM, _AXIS_MM))
    target = _spectra(fixed(points))

    def try_all(poses: list[Pose]) -> dict[Pose, NDArray[np.float32]]:
        # The last factor makes a change of scale, which is rare, need a clearly better fit.
        return {
            p: _correlate(target, _spectra(moving(p.to_moving(points)))) * min(p.scale, 1 / p.scale)
            for p in poses
        }

    flips = (False, True) if may_flip else (False,)
    tried = try_all([Pose(f, t, scale=s) for f, t, s in product(flips, _TURNS_DEG, _SCALES)])
    # The median ignores the poses near a true match. 0.6745 makes it a standard deviation.
    chance = float(np.median([abs(each[::4, ::4]) for each in tried.values()])) / 0.6745
    pose = max(tried, key=lambda each: tried[each].max())
    tried |= try_all([replace(pose, turn_deg=pose.turn_deg + step) for step in (-1, 1)])
    pose = max(tried, key=lambda each: tried[each].max())
    best = tried[pose]
    row, column = np.unravel_index(best.argmax(), best.shape)
    pose = replace(pose, shift_mm=(_peak_mm(best[row]), _peak_mm(best[:, column])))
    return Registration(pose, float(best.max()) / chance if chance else 0.0)


def overlap_mm2(one: Image, other: Image) -> float:
    """The area in which both images are known, with their origins laid together."""
    points = np.stack(np.meshgrid(_AXIS_MM, _AXIS_MM))
    return float((one(points)[-1] * other(points)[-1]).sum()) * _PIXEL_MM**2


def turned(points: Points, degrees: float) -> Points:
    """Turn points about the origin, from x towards y."""
    (x, y), cos, sin = points, math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.stack([x * cos - y * sin, x * sin + y * cos])


def _flipped(points: Points, flipped: bool) -> Points:
    return np.stack([points[0], -points[1]]) if flipped else points


def _spectra(channels: NDArray[np.float32]) -> NDArray[np.complex64]:
    return np.asarray(scipy.fft.rfft2(channels, (_PADDED, _PADDED)))


def _correlate(fixed: NDArray[np.complex64], moving: NDArray[np.complex64]) -> NDArray[np.float32]:
    """The correlation at each shift, scaled so that chance gives the same at any overlap."""
    cross = fixed * moving.conj()
    sums = scipy.fft.irfft2(np.stack([cross[:-1].sum(0), cross[-1]]))
    products, counts = sums[:, _SHIFTS][:, :, _SHIFTS]
    return np.asarray(products / np.sqrt(counts.clip(1)))


def _peak_mm(values: NDArray[np.float32]) -> float:
    """The shift at the top of a parabola through the highest value and its neighbours."""
    top = int(values.argmax())
    if not 0 < top < len(values) - 1:
        return (top - _MAX_SHIFT) * _PIXEL_MM
    before, peak, after = values[top - 1 : top + 2].tolist()
    offset = (after - before) / (2 * (2 * peak - before - after))
    return float(top + offset - _MAX_SHIFT) * _PIXEL_MM
