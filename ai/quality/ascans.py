"""Which A-scans can be trusted, and whether a scan has enough of them to go on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.anatomy import BM, ILM
from ai.quality.problems import PoorScanError
from ai.segmentation.result import Segmentation
from ai.segmentation.segmenter import Segmenter

LEAST_CONFIDENCE = 0.6
_CONFIDENCE_OVER_MM = 0.25  # wider than a vessel's shadow, which the surfaces cross unharmed
_SURE, _CLEAR_LEAD = 0.8, 0.2
_LEAST_RETINA_UM = 60
_LEAST_READABLE = 0.3  # of all A-scans, below which there is no retina to speak of
LEAST_SIGNAL_DB = 5  # of a scan's median A-scan
_DARK_DB = 2  # of one A-scan


def check_bscans(
    bscans: NDArray[Any],
    found: Segmentation,
    segmenter: Segmenter,
    axial_mm: float,
    lateral_mm: float,
) -> NDArray[np.bool_]:
    """Return the A-scans whose layers are readable, given that the retina is upright."""
    some = np.unique(np.linspace(0, len(bscans) - 1, 5)[1:-1].round().astype(int))
    trust, columns = found.trust[some], bscans.shape[2]

    def turned(part: slice) -> float:
        other = segmenter.segment(bscans[:, ::-1, part], axial_mm, lateral_mm, some)
        return float(other.trust.mean())

    # The middle quarter settles most scans, at a quarter of the cost.
    middle = slice(3 * columns // 8, 5 * columns // 8 + 1)
    is_clear = trust.mean() > _SURE and trust[:, middle].mean() > turned(middle) + _CLEAR_LEAD
    if not is_clear and turned(slice(None)) > max(trust.mean(), LEAST_CONFIDENCE):
        raise PoorScanError("The retina is upside down: the vitreous must be at the top.")
    return readable_ascans(found, axial_mm, lateral_mm)


def readable_ascans(found: Segmentation, axial_mm: float, lateral_mm: float) -> NDArray[np.bool_]:
    sure = _is_sure(found.trust, found, axial_mm, lateral_mm)
    if sure.mean() < _LEAST_READABLE:
        raise PoorScanError(
            "No retina could be read in most of the scan. The eye may have been closed, the signal "
            "weak, or the retina out of the frame."
        )
    if (signal := np.median(found.signal_db[sure])) < LEAST_SIGNAL_DB:
        raise PoorScanError(
            f"The signal is too weak: {signal:.1f} dB by our own measure, which is not the "
            f"device's, and {LEAST_SIGNAL_DB} dB is needed."
        )
    return sure & (found.signal_db >= _DARK_DB)


def reported_fluid(found: Segmentation, axial_mm: float, lateral_mm: float) -> NDArray[np.uint8]:
    """The fluid that a SEG would show."""
    return found.fluid * fluid_readable(found, axial_mm, lateral_mm)[:, None]


def fluid_readable(found: Segmentation, axial_mm: float, lateral_mm: float) -> NDArray[np.bool_]:
    """A large cyst hides Bruch's membrane or lifts the ILM out of the frame, and still counts."""
    if not found.has_layers:
        return np.ones(found.confidence.shape, bool)
    return _is_sure(found.confidence, found, axial_mm, lateral_mm)


def _is_sure(
    confidence: NDArray[np.float32], found: Segmentation, axial_mm: float, lateral_mm: float
) -> NDArray[np.bool_]:
    window = max(1, round(_CONFIDENCE_OVER_MM / lateral_mm))
    sure = ndimage.uniform_filter1d(confidence, window, axis=1) >= LEAST_CONFIDENCE
    total_um = (found.surfaces[:, BM] - found.surfaces[:, ILM]) * axial_mm * 1000
    return np.asarray(sure & (confidence > 0) & (total_um >= _LEAST_RETINA_UM))
