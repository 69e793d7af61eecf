"""Map the retinal vessels en face: each is bright in the GCIPL, and shades the layers below it."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.comparison.same_eye import MAX_LEVEL, UNREADABLE, VesselPattern
from ai.core.anatomy import BM, IPL_INL, ISM_ISE, RNFL_GCL
from ai.core.volume import Volume
from ai.measure.maps import FovealFrame
from ai.segmentation.result import Readable, Segmentation

_REACH_MM = 3.6  # from the fovea; beyond it, the optic disc would look alike in every eye
_CELL_MM, _MIN_ROW_MM = 0.025, 0.04  # a cell along the B-scans; closer B-scans are averaged
_DEPTH_SAMPLES = 12
_VESSEL_MM, _BACKGROUND_MM = 0.015, 0.12  # the sigmas between which detail is kept
_CONTRAST_MM = 0.8  # the side of the square in which contrast is made even
_LEVELS_PER_SD = 4

Cells = NDArray[np.float32]


def extract_pattern(
    volume: Volume, seg: Segmentation, readable: Readable, pit: FovealFrame | None
) -> VesselPattern:
    """Extract a cube's vessel pattern. Its centre is the pit, or else the middle of the scan."""
    raster, (count, columns) = volume.raster, readable.total.shape
    center = pit.center if pit else ((count - 1) / 2, (columns - 1) / 2)
    bscans, down = _window(center[0], count, raster.between_mm, _MIN_ROW_MM / 0.75)
    ascans, along = _window(center[1], columns, raster.lateral_mm, _CELL_MM)
    cell_mm = down * raster.between_mm, along * raster.lateral_mm

    def pooled(values: NDArray[np.generic]) -> Cells:
        blocks = values.reshape(len(values) // down, down, values.shape[1] // along, along)
        return np.asarray(blocks.mean((1, 3)), np.float32)

    known = pooled(readable.total[bscans, ascans]) == 1
    pixels, surfaces = volume.bscans[bscans, :, ascans], seg.surfaces[bscans, :, ascans]
    inner, outer = (
        _even(_detail(pooled(_brightness(pixels, surfaces, *span)), known, cell_mm), known, cell_mm)
        for span in ((RNFL_GCL, IPL_INL), (ISM_ISE, BM))
    )
    levels = (_even(inner - outer, known, cell_mm) * _LEVELS_PER_SD).round().clip(0, MAX_LEVEL)
    return VesselPattern(
        raster,
        center,
        first=(bscans.start + (down - 1) / 2, ascans.start + (along - 1) / 2),
        step=(down, along),
        shape=(known.shape[0], known.shape[1]),
        levels=np.where(known, levels, UNREADABLE).astype(np.uint8).tobytes(),
    )


def _window(center: float, size: int, step_mm: float, cell_mm: float) -> tuple[slice, int]:
    """The whole cells of one axis that are within reach of the centre, and their size in steps."""
    per_cell = max(1, round(cell_mm / step_mm))
    start = max(0, round(center - _REACH_MM / step_mm))
    stop = min(size, round(center + _REACH_MM / step_mm) + 1)
    return slice(start, stop - (stop - start) % per_cell), per_cell


def _brightness(
    pixels: NDArray[np.generic], surfaces: NDArray[np.float32], top: int, bottom: int
) -> Cells:
    """The mean brightness between two surfaces, from evenly spaced samples."""
    shares = ((np.arange(_DEPTH_SAMPLES, dtype=np.float32) + 0.5) / _DEPTH_SAMPLES)[:, None]
    rows = surfaces[:, [top]] * (1 - shares) + surfaces[:, [bottom]] * shares
    nearest = np.nan_to_num(rows + 0.5).clip(0, pixels.shape[1] - 1).astype(np.intp)
    return np.asarray(np.take_along_axis(pixels, nearest, 1).mean(1, np.float32))


def _detail(values: Cells, known: NDArray[np.bool_], cell_mm: tuple[float, float]) -> Cells:
    """Keep what is as narrow as a vessel. Each B-scan has its own gain, so is filtered alone."""

    def blurred(sigma_mm: float) -> Cells:
        total, weight = (
            ndimage.gaussian_filter1d(each, sigma_mm / cell_mm[1], 1)
            for each in (values * known, known.astype(np.float32))
        )
        return np.asarray(total / weight.clip(1e-3))

    return np.asarray((blurred(_VESSEL_MM) - blurred(_BACKGROUND_MM)) * known)


def _even(values: Cells, known: NDArray[np.bool_], cell_mm: tuple[float, float]) -> Cells:
    """Scale values to their local spread, so that no lesion or large vessel outweighs the rest."""
    size = [max(1, round(_CONTRAST_MM / mm)) for mm in cell_mm]
    power, weight = (ndimage.uniform_filter(v, size) for v in (values**2, known.astype(np.float32)))
    overall = (values**2).sum() / max(1, known.sum())
    return np.asarray(values / np.sqrt(power.clip(0) / weight.clip(1e-3) + 0.25 * overall + 1e-12))
