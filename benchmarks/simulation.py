"""Simulate eyes by warping, scaling and thinning a real eye's thickness maps in a known way."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import Layer
from ai.core.shipped import SHIPPED_SEGMENTER
from ai.core.volume import Raster
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.region import MAX_SIDE_MM, Region
from ai.measure.maps import FovealFrame, Map, smooth
from ai.models.segmenter_folder import load_segmenter
from ai.quality.scan_checks import find_retina
from dicom_io.reading.scan import read_scan

Thinning = Callable[[Map, Map], Map]  # the share of GCIPL that is lost at each x and y
REGION = Region(width_mm=MAX_SIDE_MM, height_mm=MAX_SIDE_MM, symmetric=False)
_STEP_MM, _SIDE = 0.05, 121
_FRAME = FovealFrame(Raster(_STEP_MM, 0.004, _STEP_MM), _SIDE // 2, _SIDE // 2)
_X, _Y = _FRAME.positions((_SIDE, _SIDE))
_GCIPL = list(Layer).index(Layer.GCIPL)


def real_eye(path: Path) -> EyeMaps:
    """Segment a cube, and resample its maps to a 6 mm grid. Gaps take the nearest value."""
    eye = EyeMaps.of(find_retina(read_scan(path).volume, load_segmenter(SHIPPED_SEGMENTER)[0]))
    layers = np.stack(
        [eye.frame.sample(smooth(each, eye.frame.raster, 0.08), _X, _Y) for each in eye.layers_um]
    )
    nearest = ndimage.distance_transform_edt(np.isnan(layers[0]), return_indices=True)[1]
    return EyeMaps(_FRAME, layers[:, nearest[0], nearest[1]])


def diffuse(share: float) -> Thinning:
    """A thinning pattern that removes the same share of GCIPL everywhere."""
    return lambda x, y: np.full_like(x, share)


def focal(share: float, at: tuple[float, float] = (-1.06, 1.06), width_mm: float = 0.4) -> Thinning:
    """A Gaussian patch of thinning. By default it lies where four ETDRS sectors meet."""
    return lambda x, y: share * np.exp(-((x - at[0]) ** 2 + (y - at[1]) ** 2) / width_mm**2)


@dataclass(frozen=True)
class SimulatedEye:
    """A simulated eye's maps, and the warp that made them."""

    maps: EyeMaps
    warp: NDArray[np.float64]  # (2, rows, columns): from each pixel to its source, in pixels

    def unwarped(self) -> EyeMaps:
        """The maps with the true warp undone, as a perfect registration would give them."""
        target = place = np.indices(_X.shape).astype(float)
        for _ in range(12):  # solves place + warp(place) = target
            place = place + 0.7 * (target - place - _resample(self.warp, place))
        return EyeMaps(_FRAME, _resample(self.maps.layers_um, place))


@dataclass(frozen=True)
class Variation:
    """How much simulated eyes differ from one another, in shape, scale and noise."""

    warp_mm: float  # the largest move within the central 4.8 mm. The fovea stays.
    spread: float = 0.07  # the SD of each layer's scale, as of GCIPL in healthy people
    noise_um: float = 1.5  # in each layer; smooth over 0.15 mm
    uneven: float = 0  # the SD of each layer's scale from place to place; smooth over 0.6 mm
    warp_width_mm: float = 1.5  # of the Gaussian bumps that make up the warp

    def eye(self, real: EyeMaps, thinning: Thinning, rng: np.random.Generator) -> SimulatedEye:
        """Draw a simulated eye. It is thinned first, since thinning moves with the tissue."""
        layers = real.layers_um * rng.normal(1, self.spread, (len(Layer), 1, 1))
        if self.uneven:
            layers *= 1 + self.uneven * _smooth_noise(0.6, rng)
        layers[_GCIPL] *= 1 - thinning(_X, _Y)
        warp = self._warp(rng) / _STEP_MM
        layers = _resample(layers, np.indices(_X.shape) + warp)
        return SimulatedEye(
            EyeMaps(_FRAME, layers + self.noise_um * _smooth_noise(0.15, rng)), warp
        )

    def _warp(self, rng: np.random.Generator) -> NDArray[np.float64]:
        x, y = rng.uniform(-2.5, 2.5, (2, 12, 1, 1))
        bumps = np.exp(-((_X - x) ** 2 + (_Y - y) ** 2) / self.warp_width_mm**2)
        shifts = np.tensordot(rng.normal(size=(2, 12)), bumps, 1)
        shifts -= shifts[:, _SIDE // 2, _SIDE // 2, None, None]
        inside = np.maximum(abs(_X), abs(_Y)) <= 2.4
        return np.asarray(shifts * self.warp_mm / np.hypot(*shifts)[inside].max())


class Kind(StrEnum):
    """How alike the eyes of a simulated cohort are."""

    COPIES = "copies"  # all from one cube, so they share even its vessels
    MIXED = "mixed"  # from every cube in turn
    UNLIKE = "unlike"  # as mixed, but with no shared detail, uneven layers and tighter warps


def draw_eyes(
    bases: list[EyeMaps], kind: Kind, thinnings: list[Thinning], warp_mm: float, seed: int
) -> list[SimulatedEye]:
    """Draw an eye for each thinning. Eyes 2k and 2k + 1 come from the same cube."""
    rng, variation = np.random.default_rng(seed), Variation(warp_mm)
    if kind == Kind.COPIES:
        bases = [bases[seed % len(bases)]]
    elif kind == Kind.UNLIKE:
        bases = [without_detail(each) for each in bases]
        variation = Variation(warp_mm, uneven=0.03, warp_width_mm=1.2)
    return [
        variation.eye(bases[k // 2 % len(bases)], each, rng) for k, each in enumerate(thinnings)
    ]


def without_detail(eye: EyeMaps) -> EyeMaps:
    """Blur away the vessels and drusen, which copies of one cube share and two people do not."""
    return EyeMaps(_FRAME, np.stack([smooth(each, _FRAME.raster, 0.2) for each in eye.layers_um]))


def _resample(maps: NDArray[np.float64], at: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack([ndimage.map_coordinates(each, at, order=1, mode="nearest") for each in maps])


def _smooth_noise(sigma_mm: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw a map of smooth noise for each layer, with an SD of 1."""
    blur = ndimage.gaussian_filter1d(np.eye(_SIDE), sigma_mm / _STEP_MM, axis=0)
    noise = blur @ rng.normal(size=(len(Layer), _SIDE, _SIDE)) @ blur.T
    return np.asarray(noise / noise.std((1, 2), keepdims=True))
