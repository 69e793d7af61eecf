"""Extract a cube's vessel pattern: en-face maps of its retinal and its choroidal vessels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.comparison.same_eye import VesselPattern
from ai.comparison.vessel_image import Cells, VesselMap
from ai.core.anatomy import BM, ILM, IPL_INL, ISM_ISE, RNFL_GCL
from ai.core.volume import Volume
from ai.measure.maps import FovealFrame
from ai.segmentation.result import Readable, Segmentation

_REACH_MM = 3.2  # from the fovea; beyond it, the optic disc would look alike in every eye
_PIT_MM = 0.75  # the pit looks alike in every eye too, and has few vessels
_MIN_CELL_MM = (0.085, 0.032)  # across the B-scans and along them; this bounds the stored size
_EDGE_MM = 0.1  # beside an unreadable area, the filters and the surfaces are unreliable
_SHALLOW_MM, _DEEP_MM = (0.06, 0.155), (0.155, 0.28)  # the choroid, below Bruch's membrane
_DEPTH_SAMPLES = 12
_VESSEL_MM, _BACKGROUND_MM = 0.025, 0.3  # the sigmas between which detail is kept
_CONTRAST_MM = 0.8  # the side of the square in which contrast is made even


def extract_pattern(
    volume: Volume, seg: Segmentation, readable: Readable, frame: FovealFrame
) -> VesselPattern:
    """Extract a cube's vessel pattern about `frame`, which must be within 2 mm of the fovea."""
    raster, (count, columns) = volume.raster, readable.total.shape
    bscans, down = _window(frame.bscan, count, raster.between_mm, _MIN_CELL_MM[0])
    ascans, along = _window(frame.column, columns, raster.lateral_mm, _MIN_CELL_MM[1])
    cell_mm = down * raster.between_mm, along * raster.lateral_mm

    def pooled(values: NDArray[Any]) -> Cells:
        blocks = values.reshape(len(values) // down, down, values.shape[1] // along, along)
        return np.asarray(blocks.mean((1, 3)), np.float32)

    known = pooled(readable.total[bscans, ascans]) == 1
    edge = 2 * round(_EDGE_MM / cell_mm[1]) + 1
    kept = ndimage.minimum_filter1d(known, edge, 1, mode="constant")
    beyond_pit = pooled(frame.distance((count, columns))[bscans, ascans]) > _PIT_MM
    known, kept = known & beyond_pit, kept & beyond_pit
    surfaces = np.nan_to_num(seg.surfaces[bscans, :, ascans])
    raw = _project(volume.bscans[bscans, :, ascans], surfaces, raster.axial_mm)
    maps = [_even(_detail(pooled(raw[each]), known, cell_mm), kept, cell_mm) for each in VesselMap]
    first = bscans.start + (down - 1) / 2, ascans.start + (along - 1) / 2
    return VesselPattern.of(
        np.where(kept, maps, np.nan), raster, frame.center, first, (down, along)
    )


def _window(center: float, size: int, step_mm: float, min_cell_mm: float) -> tuple[slice, int]:
    """The whole cells of one axis that are within reach of the centre, and their size in steps."""
    start = max(0, round(center - _REACH_MM / step_mm))
    stop = min(size, round(center + _REACH_MM / step_mm) + 1)
    per_cell = min(stop - start, int(np.ceil(min_cell_mm / step_mm)))
    return slice(start, stop - (stop - start) % per_cell), per_cell


def _project(
    pixels: NDArray[Any], surfaces: NDArray[np.float32], axial_mm: float
) -> dict[VesselMap, Cells]:
    """Give each A-scan its value in each map."""
    shares = ((np.arange(_DEPTH_SAMPLES, dtype=np.float32) + 0.5) / _DEPTH_SAMPLES)[:, None]

    def brightness(top: Cells, bottom: Cells) -> Cells:
        rows = top[:, None] + (bottom - top)[:, None] * shares + 0.5
        nearest = rows.clip(0, pixels.shape[1] - 1).astype(np.intp)
        return np.asarray(np.take_along_axis(pixels, nearest, 1).mean(1, np.float32))

    at = surfaces.swapaxes(0, 1)
    gcipl, outer = brightness(at[RNFL_GCL], at[IPL_INL]), brightness(at[ISM_ISE], at[BM])
    return {
        VesselMap.BULGE: at[IPL_INL] - at[ILM],
        VesselMap.SHADOW: gcipl - outer,
        VesselMap.SHALLOW_CHOROID: brightness(*(at[BM] + mm / axial_mm for mm in _SHALLOW_MM)),
        VesselMap.DEEP_CHOROID: brightness(*(at[BM] + mm / axial_mm for mm in _DEEP_MM)),
    }


def _detail(values: Cells, known: NDArray[np.bool_], cell_mm: tuple[float, float]) -> Cells:
    """Keep what is as narrow as a vessel. Each B-scan has its own gain, so is filtered alone."""

    def blurred(values: Cells, sigma_mm: float) -> Cells:
        both = np.stack([values * known, known])
        total, weight = ndimage.gaussian_filter1d(both, sigma_mm / cell_mm[1], mode="constant")
        return np.asarray(total / weight.clip(1e-3))

    detail = blurred(values, _VESSEL_MM) - blurred(values, _BACKGROUND_MM)
    # One pass leaves the curvature of the macula, which all eyes share.
    return detail - blurred(detail, _BACKGROUND_MM)


def _even(values: Cells, kept: NDArray[np.bool_], cell_mm: tuple[float, float]) -> Cells:
    """Scale values to their local spread, so that no lesion or large vessel outweighs the rest."""
    size, squares = [max(1, round(_CONTRAST_MM / mm)) for mm in cell_mm], values**2 * kept
    power, weight = (ndimage.uniform_filter(v, size) for v in (squares, kept.astype(np.float32)))
    floor = 0.25 * squares.sum() / max(1, kept.sum()) + 1e-6  # a blank area stays blank
    return np.asarray(values / np.sqrt(power.clip(0) / weight.clip(1e-3) + floor))
