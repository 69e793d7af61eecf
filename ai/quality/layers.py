"""Refuse layers that no eye has, however sure of them the network was."""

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
    """Of the inner ETDRS ring."""
    distance = retina.frame.distance(retina.readable.total.shape)
    ring, axial_mm = (distance > 0.5) & (distance <= 1.5), retina.frame.raster.axial_mm
    return implausible(retina.segmentation.surfaces, retina.readable.without(~ring), axial_mm)


def implausible(
    surfaces: NDArray[np.float32], readable: Readable, axial_mm: float
) -> Iterator[QualityProblem]:
    for name, (top, bottom, least, most) in _PLAUSIBLE.items():
        rows = (surfaces[:, bottom] - surfaces[:, top])[readable.between(top, bottom)]
        if len(rows) and not least <= (mean_um := rows.mean() * axial_mm * 1000) <= most:
            how = "thin" if mean_um < least else "thick"
            yield QualityProblem(
                QualityCode.IMPLAUSIBLE_LAYERS,
                f"The {name} came out implausibly {how}: the segmentation has failed.",
            )
