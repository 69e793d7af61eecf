"""Measure fluid volumes, and how much of the macula the measurements leave out."""

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Fluid
from ai.core.findings import WET_NL, is_wet, is_wetness_unknown
from ai.core.volume import Raster
from ai.measure import zones
from ai.measure.retina import Retina
from ai.segmentation.signal import DARK_DB

_MACULA_MM = 2.5  # a radius that keeps clear of the disc, and of a scan's padded sides
_NEGLIGIBLE_NL = 1.0
_MAX_SUSPECT = 0.02  # the share of the macula that may be visible tissue with unreadable layers


def fluid_volumes(retina: Retina) -> dict[str, float | None]:
    """Each fluid's volume in nL, over every readable A-scan: the voxels that the SEG shows.

    A negligible volume is withheld, as None, if the model cannot rule that fluid out.
    """
    volumes, doubt = _volumes(retina, retina.readable.fluid), retina.segmentation.doubt
    if not doubt:
        return dict(volumes)
    macula, raster = _macula(retina), retina.frame.raster
    possible_um = (doubt.possible_fluid_um * macula[:, None]).sum((0, 2))
    possible_nl = possible_um * raster.between_mm * raster.lateral_mm
    # Tissue that the model sees but cannot read is a lesion, unlike a blink or a shadow.
    is_suspect = (retina.segmentation.signal_db >= DARK_DB) & ~retina.readable.layers
    is_suspect &= retina.segmentation.intact & retina.readable.total.any(1, keepdims=True)
    is_unsure = is_suspect[macula].mean() > _MAX_SUSPECT
    return {
        name: None if nl < _NEGLIGIBLE_NL and (is_unsure or max_nl >= WET_NL) else nl
        for (name, nl), max_nl in zip(volumes.items(), possible_nl, strict=True)
    }


def fluid_in_circles(retina: Retina) -> dict[str, dict[str, float | None]]:
    """Each fluid's volume in nL in the 1, 3 and 6 mm circles about the fovea.

    None for a withheld fluid, and for a circle that is not wholly scanned and readable.
    """
    frame, readable = retina.frame, retina.readable.fluid
    coverage = frame.sample(np.where(readable, 0, np.nan), zones.X, zones.Y)
    volumes: dict[str, dict[str, float | None]] = {}
    totals = fluid_volumes(retina)
    for fluid, rows in zip(Fluid, retina.segmentation.fluid_rows * readable, strict=True):
        total = totals[fluid]
        um = np.nan_to_num(frame.sample(rows * frame.raster.axial_mm * 1000, zones.X, zones.Y))
        volumes[fluid.value] = {
            # Interpolation must not lift a part above the whole.
            name: min(round(float(um[circle].mean()) * zones.area_mm2(circle), 1), total)
            if total is not None and zones.is_covered(coverage, circle)
            else None
            for name, circle in zones.CIRCLES.items()
        }
    return volumes


def is_wet_where_unread(retina: Retina) -> bool:
    """Whether the eye may have fluid that its volumes leave out.

    That is so if the network sees enough in the macula's unreadable A-scans, or cannot rule it out.
    """
    unread = _volumes(retina, _macula(retina) & ~retina.readable.fluid)
    return is_wet(unread) or is_wetness_unknown(fluid_volumes(retina))


def share_unread(retina: Retina) -> float:
    """The share of the macula where fluid is unreadable, which the volumes leave out."""
    return float(1 - retina.readable.fluid[_macula(retina)].mean())


def share_without_layers(retina: Retina) -> float:
    """The share of the macula where the total thickness is measured but the layers are not."""
    return float((retina.readable.total & ~retina.readable.layers)[_macula(retina)].mean())


def _macula(retina: Retina) -> NDArray[np.bool_]:
    return retina.frame.distance(retina.readable.fluid.shape) <= _MACULA_MM


def _volumes(retina: Retina, ascans: NDArray[np.bool_]) -> dict[str, float]:
    voxels = (retina.segmentation.fluid_rows * ascans).sum((1, 2)).tolist()
    return {f.value: _nl(n, retina.frame.raster) for f, n in zip(Fluid, voxels, strict=True)}


def volumes_nl(labels: NDArray[np.uint8], raster: Raster) -> dict[str, float]:
    """Each fluid's volume in an array of fluid labels, with no check of readability."""
    return {
        fluid.value: _nl(int(np.count_nonzero(labels == label)), raster)
        for label, fluid in enumerate(Fluid, 1)
    }


def _nl(voxels: int, raster: Raster) -> float:
    return round(voxels * raster.voxel_nl, 1)
