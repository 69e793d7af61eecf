"""Simulate eyes by warping, scaling and thinning a real eye's thickness maps in a known way."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import Layer
from ai.core.volume import Raster
from ai.fshape.eye_maps import EyeMaps
from ai.measure.maps import FovealFrame, Map, smooth
from ai.models.cards import SHIPPED_SEGMENTER
from ai.models.segmenter_folder import load_segmenter
from ai.quality.scan_checks import find_retina
from dicom_io.reading.scan import read_scan

Thinning = Callable[[Map, Map], Map]  # the share of GCIPL that is lost at each x and y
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
class Variation:
    """How much simulated eyes differ from one another, in shape, scale and noise."""

    warp_mm: float  # the largest move within the central 4.8 mm. The fovea stays.
    spread: float = 0.07  # the SD of each layer's scale, as of GCIPL in healthy people
    noise_um: float = 1.5  # smooth over 0.15 mm

    def eye(self, real: EyeMaps, thinning: Thinning, rng: np.random.Generator) -> EyeMaps:
        """Draw a simulated eye. It is thinned first, since thinning moves with the tissue."""
        layers = real.layers_um * rng.normal(1, self.spread, (len(Layer), 1, 1))
        layers[_GCIPL] *= 1 - thinning(_X, _Y)
        source = np.indices(_X.shape) + self._warp(rng) / _STEP_MM
        layers = np.stack(
            [ndimage.map_coordinates(each, source, order=1, mode="nearest") for each in layers]
        )
        noise = ndimage.gaussian_filter(rng.normal(size=_X.shape), 0.15 / _STEP_MM)
        layers[_GCIPL] += self.noise_um * noise / noise.std()
        return EyeMaps(_FRAME, layers)

    def _warp(self, rng: np.random.Generator) -> NDArray[np.float64]:
        x, y = rng.uniform(-2.5, 2.5, (2, 12, 1, 1))
        bumps = np.exp(-((_X - x) ** 2 + (_Y - y) ** 2) / 1.5**2)
        shifts = np.tensordot(rng.normal(size=(2, 12)), bumps, 1)
        shifts -= shifts[:, _SIDE // 2, _SIDE // 2, None, None]
        inside = np.maximum(abs(_X), abs(_Y)) <= 2.4
        return np.asarray(shifts * self.warp_mm / np.hypot(*shifts)[inside].max())
