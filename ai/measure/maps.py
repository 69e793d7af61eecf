"""En-face maps: one value for each A-scan, looked up in millimetres from the fovea."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ai.core.volume import Raster

Map = NDArray[np.float64]  # (B-scans, columns); NaN where the scan could not be read


@dataclass(frozen=True)
class FovealFrame:
    """A scan's coordinates in mm about the fovea, which is at `bscan` and `column`.

    x is nasal and y is superior.
    """

    raster: Raster
    bscan: float
    column: float

    @property
    def center(self) -> tuple[float, float]:
        """The fovea as (B-scan, column)."""
        return self.bscan, self.column

    def distance_to(self, other: "FovealFrame") -> float:
        """The distance in mm to another frame's fovea in the same scan."""
        steps = self.raster.between_mm, self.raster.lateral_mm
        return float(np.hypot(*np.subtract(self.center, other.center) * steps))

    def sample(self, values: Map, x: NDArray[np.float64], y: NDArray[np.float64]) -> Map:
        """Interpolate a map at (x, y). NaN beyond half a step from the outermost A-scans."""
        angle = np.radians(self.raster.angle_deg)
        bscan = self.bscan + (y * np.cos(angle) - x * np.sin(angle)) / self.raster.between_mm
        column = self.column + (x * np.cos(angle) + y * np.sin(angle)) / self.raster.lateral_mm
        count, columns = values.shape
        inside = (np.abs(bscan - (count - 1) / 2) <= count / 2) & (
            np.abs(column - (columns - 1) / 2) <= columns / 2
        )
        sampled = ndimage.map_coordinates(values, [bscan, column], order=1, mode="nearest")
        return np.where(inside, sampled, np.nan)

    def positions(self, shape: tuple[int, ...]) -> tuple[Map, Map]:
        """The x and the y of each A-scan."""
        bscan, column = np.indices(shape)
        across = (bscan - self.bscan) * self.raster.between_mm
        along = (column - self.column) * self.raster.lateral_mm
        angle = np.radians(self.raster.angle_deg)
        cos, sin = np.cos(angle), np.sin(angle)
        return along * cos - across * sin, along * sin + across * cos

    def distance(self, shape: tuple[int, ...]) -> Map:
        """Each A-scan's distance from the fovea, in mm."""
        return np.hypot(*self.positions(shape))


def middle_distance(raster: Raster, shape: tuple[int, ...]) -> Map:
    """Each A-scan's distance from the middle of the scan, in mm."""
    return FovealFrame(raster, (shape[0] - 1) / 2, (shape[1] - 1) / 2).distance(shape)


def smooth(values: Map, raster: Raster, sigma_mm: float, across_mm: float | None = None) -> Map:
    """Smooth a map with a Gaussian that ignores NaNs, and so also fills the gaps within reach.

    `across_mm` sets another sigma across the B-scans.
    """
    both = np.stack([np.isfinite(values), np.nan_to_num(values)], dtype=float)
    across = (across_mm or sigma_mm) / raster.between_mm
    both = ndimage.gaussian_filter1d(both, across, axis=1, mode="constant")
    weight, total = _blur_rows(both, sigma_mm / raster.lateral_mm)
    return np.asarray(total / np.where(weight > 1e-3, weight, np.nan))


def _blur_rows(values: Map, sigma: float) -> Map:
    """Do as `gaussian_filter1d` with zeros outside, but by FFT, as a kernel can span a B-scan."""
    reach, columns = int(4 * sigma + 0.5), values.shape[-1]
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    size = fft.next_fast_len(columns + 2 * reach, real=True)
    spectrum = fft.rfft(values, size) * fft.rfft(kernel / kernel.sum(), size)
    return np.asarray(fft.irfft(spectrum, size)[..., reach : reach + columns])


@dataclass(frozen=True)
class ThinningMap:
    """How much thinner an eye is than the MS classifier's template, on a triangle mesh."""

    points: NDArray[np.float64]  # (n, 2): mm nasal of the fovea, and superior
    triangles: NDArray[np.intp]
    um: NDArray[np.float64]  # (n,): positive where the eye is thinner
