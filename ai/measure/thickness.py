"""Mean thickness and volume of the retina and of each layer, zone by zone."""

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, Layer
from ai.core.findings import TOTAL
from ai.measure import zones
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina

_SPANS = {TOTAL: (ILM, BM)} | {layer.value: (k, k + 1) for k, layer in enumerate(Layer)}
VOLUME_CIRCLES = ("within_3mm", "within_6mm")


def zone_thickness(retina: Retina) -> dict[str, dict[str, float | None]]:
    """The mean thickness in µm of the retina and of each layer, by zone; None if withheld."""
    return {
        name: zone_means(retina.thickness(*span), retina.frame, with_annulus=name == Layer.GCIPL)
        for name, span in _SPANS.items()
    }


def zone_volumes(retina: Retina) -> dict[str, dict[str, float | None]]:
    """The volume in mm³ of the retina and of each layer, in the 3 and 6 mm circles.

    Each is the mean thickness times the circle's area, or None if the circle is not covered.
    """

    def mm3(um: Map, circle: NDArray[np.bool_]) -> float | None:
        if not zones.is_covered(um, circle):
            return None
        return round(float(np.nanmean(um[circle])) / 1000 * zones.area_mm2(circle), 3)

    maps = {
        name: retina.frame.sample(retina.thickness(*span), zones.X, zones.Y)
        for name, span in _SPANS.items()
    }
    return {
        name: {circle: mm3(um, zones.CIRCLES[circle]) for circle in VOLUME_CIRCLES}
        for name, um in maps.items()
    }


def zone_means(values: Map, frame: FovealFrame, *, with_annulus: bool) -> dict[str, float | None]:
    """Average a map over each ETDRS zone, and optionally over the annulus and its sectors.

    None for a zone that the scan does not cover, and for a superior or inferior one if the scan
    does not say which way is up.
    """
    sampled = frame.sample(values, zones.X, zones.Y)
    means: dict[str, float | None] = {}
    for name, zone in (zones.ETDRS | (zones.ANNULUS if with_annulus else {})).items():
        covered = zones.is_covered(sampled, zone)
        oriented = frame.raster.knows_up or not ("superior" in name or "inferior" in name)
        means[name] = round(float(np.nanmean(sampled[zone])), 1) if covered and oriented else None
    return means
