"""How far the retina stands out of the noise, in a measure that needs nothing from the device."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.anatomy import BM, ILM
from ai.segmentation.prepare import Prepared

_VITREOUS_ROWS = (40, 4)  # above the ILM
_LEAST_PIXELS = 100
_ROOF_ROWS = 3  # that even the largest cyst leaves under the ILM
_OVER_COLUMNS = 33  # 0.37 mm: wider than a vessel's shadow
_WEAKEST_DB, NO_NOISE_DB = -20, 60


def signal_db(
    prepared: Prepared, surfaces: NDArray[np.float32], is_fluid: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """For each column: the tissue's mean brightness above the vitreous, over the vitreous's SD.

    NO_NOISE_DB where there is none to go by: the vitreous is out of view, or clipped to black.
    """
    far, near = _VITREOUS_ROWS
    span = slice(max(0, int(surfaces.min()) - far), max(0, int(surfaces.max())) + 1)
    image, is_fluid = prepared.image[span], is_fluid[span]
    rows = np.arange(len(prepared.image), dtype=np.float32)[span, None]
    above = (rows > surfaces[ILM] - far) & (rows < surfaces[ILM] - near) & prepared.imaged[span]
    if above.sum() < _LEAST_PIXELS:
        return np.full(surfaces.shape[1], NO_NOISE_DB, np.float32)
    # By quartiles, since a detached hyaloid lies there too.
    low, floor, high = np.percentile(image[above], [25, 50, 75])
    is_solid = ~is_fluid | (rows < surfaces[ILM] + _ROOF_ROWS)
    tissue = (rows > surfaces[ILM]) & (rows < surfaces[BM]) & is_solid
    total, count = (
        ndimage.uniform_filter1d(each.sum(0, dtype=float), _OVER_COLUMNS)
        for each in ((image - np.float32(floor)) * tissue, tissue)
    )
    ratio = total / count.clip(1e-6) / max((high - low) / 1.349, 1e-6)
    return np.asarray((20 * np.log10(ratio.clip(1e-6))).clip(_WEAKEST_DB, NO_NOISE_DB), np.float32)
