"""Find the fovea: a hollow in the inner layers, inside a ring of ganglion cells.

Oedema can turn the pit of the whole retina into a dome, but the inner layers stay thinnest there.
"""

import numpy as np

from ai.core.volume import Raster
from ai.measure.maps import FovealFrame, Map, smooth

_PIT_MM, _RIM_MM, _SURROUND_MM = 0.15, 0.6, 0.7
_MIN_DEPTH = 0.25  # as a share of the surround's thickness
_MIN_DEPTH_UM = 10.0
_EDGE_MM, _ACROSS_MM = 0.15, 0.05


def find_fovea(rnfl: Map, gcipl: Map, raster: Raster) -> FovealFrame | None:
    """Locate the fovea in the RNFL and GCIPL thickness maps. Return None if there is no pit."""
    inner = rnfl + gcipl
    surround = smooth(inner, raster, _SURROUND_MM)
    local = smooth(inner, raster, _PIT_MM)
    depth_um = surround - local
    # The optic cup is a hollow too, but nerve fibres ring it.
    in_macula = smooth(gcipl, raster, _SURROUND_MM) > surround / 2
    is_pit = in_macula & (depth_um > _MIN_DEPTH_UM) & (depth_um > _MIN_DEPTH * surround)
    # Where the layers end, at the disc or at the scan's side, a hollow has only one rim.
    is_pit &= _lower_rim(local, raster) > local + _MIN_DEPTH_UM
    if not is_pit.any():
        return None
    depth = np.where(is_pit, depth_um / np.where(is_pit, surround, 1), 0)
    bscan, column = np.unravel_index(depth.argmax(), depth.shape)
    near = FovealFrame(raster, float(bscan), float(column)).distance(depth.shape) < 0.5
    # Smoothing across B-scans would draw the floor towards the edge of a narrow scan.
    sharp = np.nan_to_num(1 - smooth(inner, raster, _PIT_MM, _ACROSS_MM) / surround) * near * is_pit
    weight = (sharp - 0.7 * sharp.max()).clip(0)
    if not weight.any():
        return None
    center = [float(np.average(index, weights=weight)) for index in np.indices(depth.shape)]
    # At the edge of the scan, the slope of a fovea that lies outside would pass for its floor.
    if min(center[0], len(depth) - 1 - center[0]) * raster.between_mm < _EDGE_MM:
        return None
    return FovealFrame(raster, *center)


def _lower_rim(inner: Map, raster: Raster) -> Map:
    """The lesser thickness at the rim's distance to either side; NaN if either is unreadable."""
    reach = round(_RIM_MM / raster.lateral_mm)
    padded = np.pad(inner, ((0, 0), (reach, reach)), constant_values=np.nan)
    return np.minimum(padded[:, : -2 * reach], padded[:, 2 * reach :])
