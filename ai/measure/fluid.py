"""Fluid volumes."""

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import Fluid
from ai.findings import is_wet
from ai.measure import zones
from ai.measure.retina import Retina
from ai.volume import Raster

_MACULA_MM = 2.5  # a radius that keeps clear of the disc, and of a scan's padded sides


def fluid_volumes(retina: Retina) -> dict[str, float]:
    """In nL, over every readable A-scan: the same voxels that the SEG shows."""
    return _volumes(retina, retina.fluid_readable)


def fluid_in_circles(retina: Retina) -> dict[str, dict[str, float | None]]:
    """In nL. None for a circle that is not wholly scanned and readable."""
    frame, readable = retina.frame, retina.fluid_readable
    read = frame.sample(np.where(readable, 0, np.nan), zones.X, zones.Y)
    found: dict[str, dict[str, float | None]] = {}
    for fluid, rows in zip(Fluid, retina.segmentation.fluid_rows * readable, strict=True):
        whole = _nl(int(rows.sum()), frame.raster)
        um = np.nan_to_num(frame.sample(rows * frame.raster.axial_mm * 1000, zones.X, zones.Y))
        found[fluid.value] = {
            # Interpolation must not lift a part above the whole.
            name: min(round(float(um[circle].mean()) * zones.area_mm2(circle), 1), whole)
            if zones.is_covered(read, circle)
            else None
            for name, circle in zones.CIRCLES.items()
        }
    return found


def is_wet_where_unread(retina: Retina) -> bool:
    """By the fluid that the network sees in the macula's unreadable A-scans."""
    return is_wet(_volumes(retina, _macula(retina) & ~retina.fluid_readable))


def share_unread(retina: Retina) -> float:
    """Of the macula, which the volumes leave out."""
    return float(1 - retina.fluid_readable[_macula(retina)].mean())


def _macula(retina: Retina) -> NDArray[np.bool_]:
    return retina.frame.distance(retina.fluid_readable.shape) <= _MACULA_MM


def _volumes(retina: Retina, ascans: NDArray[np.bool_]) -> dict[str, float]:
    voxels = (retina.segmentation.fluid_rows * ascans).sum((1, 2)).tolist()
    return {f.value: _nl(n, retina.frame.raster) for f, n in zip(Fluid, voxels, strict=True)}


def volumes_nl(labels: NDArray[np.uint8], raster: Raster) -> dict[str, float]:
    return {
        fluid.value: _nl(int(np.count_nonzero(labels == label)), raster)
        for label, fluid in enumerate(Fluid, 1)
    }


def _nl(voxels: int, raster: Raster) -> float:
    return round(voxels * raster.voxel_nl, 1)
