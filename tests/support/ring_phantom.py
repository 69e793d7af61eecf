"""A synthetic circle about the optic disc, with a known nerve fibre layer."""

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Eye
from ai.core.ring import Circle
from ai.core.volume import Raster, Volume
from ai.datasets.phantom import AXIAL_MM, Phantom, render_bscan

_VESSELS_DEG = 62, 80, 112, 240, 282, 297


def make_ring_phantom(
    *,
    loss_um: float = 0,
    diameter_mm: float = 3.5,
    shape: tuple[int, int] = (496, 768),
) -> Phantom:
    """Make a ring that runs from temporal through superior, its mean RNFL thinned by `loss_um`."""
    rows, columns = shape
    degrees = np.linspace(0, 360, columns, endpoint=False)

    def hump(middle: float, width: float) -> NDArray[np.float64]:
        return np.exp(-((((degrees - middle + 180) % 360 - 180) / width) ** 2))

    rnfl = 60 + 75 * hump(72, 26) + 45 * hump(118, 28) + 45 * hump(240, 26) + 95 * hump(288, 24)
    rnfl *= 3.5 / diameter_mm
    rnfl *= 1 - loss_um / rnfl.mean()
    outer = [np.full(columns, um) for um in (26, 24, 52, 32, 27)]
    layers = np.stack([rnfl, 38 + 20 * hump(0, 55), *outer])
    bm = 0.58 * rows + 14 * np.cos(np.radians(degrees - 20))
    heights = np.cumsum(layers[::-1], 0)[::-1] / (AXIAL_MM * 1000)
    surfaces = np.concatenate([bm - heights, bm[None]]).astype(np.float32)
    blood = sum((hump(each, 1.3) for each in _VESSELS_DEG), np.zeros(columns))
    bscan = render_bscan(surfaces, np.zeros(columns), blood, rows, np.random.default_rng(0))
    circle = Circle(diameter_mm=diameter_mm, frame=1, start_deg=0)
    raster = Raster.of_circle(circle, AXIAL_MM, columns)
    volume = Volume(bscan[None], raster, Eye.RIGHT, "Heidelberg Engineering", circles=(circle,))
    return Phantom(volume, surfaces[None])
