"""Mean thickness of the retina and of each layer, zone by zone."""

import numpy as np

from ai.anatomy import BM, ILM, Layer
from ai.findings import TOTAL
from ai.measure import zones
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina

LEAST_COVERAGE = 0.98


def zone_thickness(retina: Retina) -> dict[str, dict[str, float | None]]:
    spans = {TOTAL: (ILM, BM)} | {layer.value: (k, k + 1) for k, layer in enumerate(Layer)}
    return {
        name: zone_means(retina.thickness(*span), retina.frame, with_annulus=name == Layer.GCIPL)
        for name, span in spans.items()
    }


def zone_means(values: Map, frame: FovealFrame, *, with_annulus: bool) -> dict[str, float | None]:
    """None for a zone that the scan does not cover, or whose side is not known."""
    sampled = frame.sample(values, zones.X, zones.Y)
    means: dict[str, float | None] = {}
    for name, zone in (zones.ETDRS | (zones.ANNULUS if with_annulus else {})).items():
        covered = np.isfinite(sampled[zone]).mean() >= LEAST_COVERAGE
        placed = frame.raster.knows_up or not ("superior" in name or "inferior" in name)
        means[name] = round(float(np.nanmean(sampled[zone])), 1) if covered and placed else None
    return means
