"""Which A-scans can be trusted, and whether a scan has enough of them to go on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import BM, ILM
from ai.core.codes import QualityCode, QualityProblem
from ai.core.errors import PoorScanError
from ai.segmentation.result import Readable, Segmentation
from ai.segmentation.segmenter import Segmenter
from ai.segmentation.signal import DARK_DB

LEAST_CONFIDENCE = 0.6
_CONFIDENCE_OVER_MM = 0.25  # wider than a vessel's shadow, which the surfaces cross unharmed
_SURE, _CLEAR_LEAD = 0.8, 0.2
_LEAST_EXTENT_CONFIDENCE = 0.9
_MOST_DOUBT_UM = 20  # above this, Bruch's membrane is typically 50 µm off
_LEAST_RETINA_UM = 60
_LEAST_RPE_UM = 15  # all that is left of the retina in a macular hole
_LEAST_READABLE = 0.3  # of all A-scans, below which there is no retina to speak of
LEAST_SIGNAL_DB = 5  # of a scan's median A-scan


def check_bscans(
    bscans: NDArray[Any],
    found: Segmentation,
    segmenter: Segmenter,
    axial_mm: float,
    lateral_mm: float,
) -> Readable:
    """Return the A-scans that are readable, given that the retina is upright."""
    some = np.unique(np.linspace(0, len(bscans) - 1, 5)[1:-1].round().astype(int))
    sure, columns = found.confidence[some], bscans.shape[2]

    def turned(part: slice) -> float:
        other = segmenter.segment(bscans[:, ::-1, part], axial_mm, lateral_mm, some)
        return float(other.confidence.mean())

    # The middle quarter settles most scans, at a quarter of the cost.
    middle = slice(3 * columns // 8, 5 * columns // 8 + 1)
    is_clear = sure.mean() > _SURE and sure[:, middle].mean() > turned(middle) + _CLEAR_LEAD
    if not is_clear and turned(slice(None)) > max(sure.mean(), LEAST_CONFIDENCE):
        raise PoorScanError(
            QualityProblem(
                QualityCode.UPSIDE_DOWN,
                "The retina is upside down: the vitreous must be at the top.",
            )
        )
    return readable_ascans(found, axial_mm, lateral_mm)


def readable_ascans(found: Segmentation, axial_mm: float, lateral_mm: float) -> Readable:
    """Raise PoorScanError if too few can be read, or if their signal is too weak."""
    among = found.intact & _has_sure_borders(found, lateral_mm)
    layers, extent = _sure_ascans(found, among, axial_mm, lateral_mm)
    if extent.mean() < _LEAST_READABLE:
        raise PoorScanError(
            QualityProblem(
                QualityCode.NO_RETINA,
                "No retina could be read in most of the scan. The eye may have been "
                "closed, the signal "
                "weak, or the retina out of the frame.",
            )
        )
    if (signal := np.median(found.signal_db[extent])) < LEAST_SIGNAL_DB:
        raise PoorScanError(
            QualityProblem(
                QualityCode.WEAK_SIGNAL,
                f"The signal is too weak: {signal:.1f} dB by our own measure, which is not the "
                f"device's, and {LEAST_SIGNAL_DB} dB is needed.",
            )
        )
    is_lit = found.signal_db >= DARK_DB
    return Readable(extent & is_lit, layers & is_lit, fluid_readable(found, axial_mm, lateral_mm))


def reported_fluid(found: Segmentation, axial_mm: float, lateral_mm: float) -> NDArray[np.uint8]:
    """The fluid that a SEG would show."""
    return found.fluid * fluid_readable(found, axial_mm, lateral_mm)[:, None]


def fluid_readable(found: Segmentation, axial_mm: float, lateral_mm: float) -> NDArray[np.bool_]:
    """A large cyst hides Bruch's membrane or lifts the ILM out of the frame, and still counts."""
    everywhere = np.ones(found.confidence.shape, bool)
    if not found.has_layers:
        return everywhere
    return _sure_ascans(found, everywhere, axial_mm, lateral_mm)[1]


def _has_sure_borders(found: Segmentation, lateral_mm: float) -> NDArray[np.bool_]:
    """The A-scans whose doubt about the ILM and Bruch's membrane is within the limit."""
    if not found.doubt:
        return found.intact
    doubt_um = found.doubt.surfaces_um[:, [ILM, BM]].max(1)
    window = max(1, round(_CONFIDENCE_OVER_MM / lateral_mm))
    return np.asarray(ndimage.uniform_filter1d(doubt_um, window, axis=1) <= _MOST_DOUBT_UM)


def _sure_ascans(
    found: Segmentation, among: NDArray[np.bool_], axial_mm: float, lateral_mm: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Where the model is sure of every layer, and where it is sure of the retina's extent."""
    window = max(1, round(_CONFIDENCE_OVER_MM / lateral_mm))
    total_um = (found.surfaces[:, BM] - found.surfaces[:, ILM]) * axial_mm * 1000

    def is_sure(confidence: NDArray[np.float32], least: float) -> NDArray[np.bool_]:
        mean = ndimage.uniform_filter1d(confidence * among, window, axis=1)
        return np.asarray((mean >= least) & (confidence > 0) & among)

    layers = is_sure(found.confidence, LEAST_CONFIDENCE)
    if not found.doubt:
        layers &= total_um >= _LEAST_RETINA_UM
        return layers, layers
    layers &= total_um >= _LEAST_RPE_UM
    extent = is_sure(found.doubt.extent_confidence, _LEAST_EXTENT_CONFIDENCE)
    return layers, layers | (extent & (total_um >= _LEAST_RETINA_UM))
