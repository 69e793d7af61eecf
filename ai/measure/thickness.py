"""Mean thickness and volume of the retina and of each layer, zone by zone."""

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, Layer
from ai.core.findings import TOTAL
from ai.measure import zones
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina

SPANS = {TOTAL: (ILM, BM)} | {layer.value: (k, k + 1) for k, layer in enumerate(Layer)}
VOLUME_CIRCLES = ("within_3mm", "within_6mm")
_MIN_SPOKE_COVERAGE = 0.95

_Zones = dict[str, NDArray[np.bool_]]


def zone_thickness(retina: Retina) -> dict[str, dict[str, float | None]]:
    """The mean thickness in µm of the retina and of each layer, by zone; None if withheld."""
    found = {
        name: _means(retina.zone_map(*span), retina.frame, _zones_of(name))
        for name, span in SPANS.items()
    }
    gcipl, um = found[Layer.GCIPL], retina.thickness(*SPANS[Layer.GCIPL])
    is_withheld = gcipl["annulus"] is None
    gcipl[zones.ANNULUS_MINIMUM] = None if is_withheld else annulus_minimum(um, retina.frame)
    return found


def zone_names(structure: str) -> list[str]:
    """The keys of the retina's or a layer's entry in `zone_thickness`."""
    return [*_zones_of(structure), *([zones.ANNULUS_MINIMUM] if structure == Layer.GCIPL else [])]


def _zones_of(structure: str) -> _Zones:
    if structure == TOTAL:
        return zones.ETDRS
    return zones.ETDRS | (zones.ANNULUS if structure == Layer.GCIPL else {}) | zones.ROUND_ANNULUS


def annulus_minimum(values: Map, frame: FovealFrame) -> float | None:
    """The lowest mean among the GCIPL annulus's 360 one-degree spokes, which Zeiss reports.

    A spoke is a wedge, averaged by area as the sectors are. One with a gap is left out: GCIPL
    thins outwards, so the gap would bias its mean.
    """
    sampled = frame.sample(values, *zones.SPOKES)
    is_whole = np.isfinite(sampled).mean(1) >= _MIN_SPOKE_COVERAGE
    areas = (np.hypot(*zones.SPOKES) * np.isfinite(sampled))[is_whole]
    means = np.nansum(sampled[is_whole] * areas, axis=1) / areas.sum(1)
    return round(float(means.min()), 1) if len(means) else None


def zone_volumes(retina: Retina) -> dict[str, dict[str, float | None]]:
    """The volume in mm³ of the retina and of each layer, in the 3 and 6 mm circles.

    Each is the mean thickness times the circle's area, or None if the circle is not covered.
    """

    def mm3(um: Map, circle: NDArray[np.bool_]) -> float | None:
        if not zones.is_covered(um, circle):
            return None
        return round(float(np.nanmean(um[circle])) / 1000 * zones.area_mm2(circle), 3)

    return {
        name: {each: mm3(retina.zone_map(*span), zones.CIRCLES[each]) for each in VOLUME_CIRCLES}
        for name, span in SPANS.items()
    }


def zone_means(values: Map, frame: FovealFrame, *, with_annulus: bool) -> dict[str, float | None]:
    """Average a map over each ETDRS zone, and optionally over the annulus and its sectors.

    None for a zone that the scan does not cover, and for a superior or inferior one if the scan
    does not say which way is up.
    """
    sampled = frame.sample(values, zones.X, zones.Y)
    return _means(sampled, frame, zones.ETDRS | (zones.ANNULUS if with_annulus else {}))


def _means(sampled: Map, frame: FovealFrame, wanted: _Zones) -> dict[str, float | None]:
    means: dict[str, float | None] = {}
    for name, zone in wanted.items():
        covered = zones.is_covered(sampled, zone)
        oriented = frame.raster.knows_up or not ("superior" in name or "inferior" in name)
        means[name] = round(float(np.nanmean(sampled[zone])), 1) if covered and oriented else None
    return means
