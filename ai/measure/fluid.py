"""Fluid volumes."""

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Fluid
from ai.core.findings import WET_NL, is_wet, is_wetness_unknown
from ai.core.volume import Raster
from ai.measure import zones
from ai.measure.retina import Retina
from ai.segmentation.signal import DARK_DB

_MACULA_MM = 2.5  # a radius that keeps clear of the disc, and of a scan's padded sides
_NEXT_TO_NOTHING_NL = 1.0
_MOST_PUZZLING = 0.02  # of the macula


def fluid_volumes(retina: Retina) -> dict[str, float | None]:
    """In nL, over every readable A-scan: the same voxels that the SEG shows.

    None for a fluid of which next to nothing was found, unless the model can rule it out.
    """
    found, doubt = _volumes(retina, retina.readable.fluid), retina.segmentation.doubt
    if not doubt:
        return dict(found)
    macula, raster = _macula(retina), retina.frame.raster
    possible_um = (doubt.possible_fluid_um * macula[:, None]).sum((0, 2))
    possible_nl = possible_um * raster.between_mm * raster.lateral_mm
    # Tissue that the model sees but cannot read is a lesion, unlike a blink or a shadow.
    is_puzzling = (retina.segmentation.signal_db >= DARK_DB) & ~retina.readable.layers
    is_puzzling &= retina.segmentation.intact & retina.readable.total.any(1, keepdims=True)
    is_unsure = is_puzzling[macula].mean() > _MOST_PUZZLING
    return {
        name: None if nl < _NEXT_TO_NOTHING_NL and (is_unsure or most >= WET_NL) else nl
        for (name, nl), most in zip(found.items(), possible_nl, strict=True)
    }


def fluid_in_circles(retina: Retina) -> dict[str, dict[str, float | None]]:
    """In nL. None for a circle that is not wholly scanned and readable, or a withheld fluid."""
    frame, readable = retina.frame, retina.readable.fluid
    read = frame.sample(np.where(readable, 0, np.nan), zones.X, zones.Y)
    found: dict[str, dict[str, float | None]] = {}
    wholes = fluid_volumes(retina)
    for fluid, rows in zip(Fluid, retina.segmentation.fluid_rows * readable, strict=True):
        whole = wholes[fluid]
        um = np.nan_to_num(frame.sample(rows * frame.raster.axial_mm * 1000, zones.X, zones.Y))
        found[fluid.value] = {
            # Interpolation must not lift a part above the whole.
            name: min(round(float(um[circle].mean()) * zones.area_mm2(circle), 1), whole)
            if whole is not None and zones.is_covered(read, circle)
            else None
            for name, circle in zones.CIRCLES.items()
        }
    return found


def is_wet_where_unread(retina: Retina) -> bool:
    """By the fluid that the network sees in the macula's unreadable A-scans, or cannot rule out."""
    unread = _volumes(retina, _macula(retina) & ~retina.readable.fluid)
    return is_wet(unread) or is_wetness_unknown(fluid_volumes(retina))


def share_unread(retina: Retina) -> float:
    """Of the macula, which the volumes leave out."""
    return float(1 - retina.readable.fluid[_macula(retina)].mean())


def share_without_layers(retina: Retina) -> float:
    """Of the macula, where the total thickness is measured and the layers are not."""
    return float((retina.readable.total & ~retina.readable.layers)[_macula(retina)].mean())


def _macula(retina: Retina) -> NDArray[np.bool_]:
    return retina.frame.distance(retina.readable.fluid.shape) <= _MACULA_MM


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
