"""How far the retina stands out of the noise, in a measure that needs nothing from the device."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import BM, ILM
from ai.segmentation.prepare import Prepared

_VITREOUS_ROWS = (40, 4)  # above the ILM
_LEAST_PIXELS = 100
_EVERY = 2  # columns
_SPECKLE_ROWS = 3  # pixels this far apart share a haze, but not their speckle
_DARKEST_HAZE = 0.05  # of the brightest band; a vitreous above it is an opacity, not the floor
_MEAN_OVER_PEAK = 0.6  # a healthy retina's mean brightness, as a share of its brightest band's
_OVER_COLUMNS = 33  # 0.37 mm: wider than a vessel's shadow
_WEAKEST_DB, NO_NOISE_DB = -20, 60


def signal_db(prepared: Prepared, surfaces: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each column: the retina's brightest band above the floor, over the vitreous's speckle.

    Oedema darkens the retina's mean but not its brightest band, and a haze in the vitreous is not
    speckle. NO_NOISE_DB where there is none to go by: the vitreous is out of view, or black.
    """
    (far, near), columns = _VITREOUS_ROWS, surfaces.shape[1]
    ilm, membrane = surfaces[[ILM, BM], ::_EVERY]
    span = slice(max(0, int(ilm.min()) - far), max(0, int(membrane.max())) + 1)
    image, smooth, imaged = (
        each[span, ::_EVERY] for each in (prepared.image, prepared.smooth, prepared.imaged)
    )
    rows = np.arange(len(prepared.image), dtype=np.float32)[span, None]
    above = (rows > ilm - far) & (rows < ilm - near) & imaged
    is_pair = above[_SPECKLE_ROWS:] & above[:-_SPECKLE_ROWS]
    if is_pair.sum() < _LEAST_PIXELS:
        return np.full(columns, NO_NOISE_DB, np.float32)
    # By medians, since a detached hyaloid lies there too. 0.954 makes it a normal pixel's SD.
    noise = np.median(np.abs(image[_SPECKLE_ROWS:] - image[:-_SPECKLE_ROWS])[is_pair]) / 0.954
    floor = min(float(np.median(image[above])), _DARKEST_HAZE)
    peak = np.where((rows > ilm) & (rows < membrane), smooth, floor).max(0) - floor
    level = _MEAN_OVER_PEAK * ndimage.uniform_filter1d(peak.repeat(_EVERY)[:columns], _OVER_COLUMNS)
    ratio = (level / max(noise, 1e-6)).clip(1e-6)
    return np.asarray((20 * np.log10(ratio)).clip(_WEAKEST_DB, NO_NOISE_DB), np.float32)


DARK_DB = 2  # of one A-scan
