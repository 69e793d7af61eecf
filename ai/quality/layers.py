"""Fail a scan whose layers have an implausible thickness, however confident the network is."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, IPL_INL, RNFL_GCL
from ai.core.codes import QualityCode, QualityProblem
from ai.measure.retina import Retina
from ai.segmentation.result import Readable

# Each span's surfaces and limits in µm, wide enough for severe atrophy and severe oedema.
_PLAUSIBLE = {
    "RNFL": (ILM, RNFL_GCL, 3, 125),
    "GCIPL": (RNFL_GCL, IPL_INL, 15, 180),
    "retina": (ILM, BM, 120, 1100),
}


def layer_problems(retina: Retina) -> Iterator[QualityProblem]:
    """Check the mean thickness of the RNFL, the GCIPL and the retina in the inner ETDRS ring."""
    distance = retina.frame.distance(retina.readable.total.shape)
    ring, axial_mm = (distance > 0.5) & (distance <= 1.5), retina.frame.raster.axial_mm
    return range_problems(retina.segmentation.surfaces, retina.readable.without(~ring), axial_mm)


def range_problems(
    surfaces: NDArray[np.float32], readable: Readable, axial_mm: float
) -> Iterator[QualityProblem]:
    """Yield a problem for each span whose mean over the readable A-scans is out of range."""
    for name, (top, bottom, min_um, max_um) in _PLAUSIBLE.items():
        rows = (surfaces[:, bottom] - surfaces[:, top])[readable.between(top, bottom)]
        if len(rows) and not min_um <= (mean_um := rows.mean() * axial_mm * 1000) <= max_um:
            how = "thin" if mean_um < min_um else "thick"
            yield QualityProblem(
                QualityCode.IMPLAUSIBLE_LAYERS,
                f"The {name} came out implausibly {how}: the segmentation has failed.",
            )
