"""Refuse layers that no eye has, however sure of them the network was."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import BM, ILM, IPL_INL, RNFL_GCL
from ai.measure.retina import Retina

# Each span's surfaces and limits in µm, wide enough for severe atrophy and severe oedema.
_PLAUSIBLE = {
    "RNFL": (ILM, RNFL_GCL, 3, 125),
    "GCIPL": (RNFL_GCL, IPL_INL, 15, 180),
    "retina": (ILM, BM, 120, 1100),
}


def layer_problems(retina: Retina) -> Iterator[str]:
    distance = retina.frame.distance(retina.readable.shape)
    ring = retina.readable & (distance > 0.5) & (distance <= 1.5)
    if ring.any():
        yield from implausible(retina.segmentation.surfaces, ring, retina.frame.raster.axial_mm)


def implausible(
    surfaces: NDArray[np.float32], ascans: NDArray[np.bool_], axial_mm: float
) -> Iterator[str]:
    for name, (top, bottom, least, most) in _PLAUSIBLE.items():
        mean_um = (surfaces[:, bottom] - surfaces[:, top])[ascans].mean() * axial_mm * 1000
        if not least <= mean_um <= most:
            how = "thin" if mean_um < least else "thick"
            yield f"The {name} came out implausibly {how}: the segmentation has failed."
