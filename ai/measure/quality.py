"""Refuse a scan, or the A-scans in it, whose surfaces cannot be trusted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.anatomy import BM, ILM
from ai.measure.maps import FovealFrame
from ai.segmentation.result import Segmentation
from ai.segmentation.segmenter import Segmenter

_LEAST_CONFIDENCE = 0.6
_CONFIDENCE_OVER_MM = 0.25  # wider than a vessel's shadow, which the surfaces cross unharmed
_LEAST_RETINA_UM = 60
_LEAST_READABLE = 0.3  # of all A-scans, below which there is no retina to speak of
# Diameter about the fovea in mm, and the share of its scanned part that may be unreadable.
_MOST_UNREADABLE = ((1, 0.1), (3, 0.05), (6, 0.1))


class PoorScanError(Exception):
    """Its text says what is wrong with the scan."""


def check_bscans(
    bscans: NDArray[Any],
    found: Segmentation,
    segmenter: Segmenter,
    axial_mm: float,
    lateral_mm: float,
) -> NDArray[np.bool_]:
    """Return the A-scans whose layers are readable, given that the retina is upright."""
    some = np.unique(np.linspace(0, len(bscans) - 1, 5)[1:-1].round().astype(int))
    turned = segmenter.segment(bscans[:, ::-1], axial_mm, lateral_mm, some)
    if turned.trust.mean() > max(found.trust[some].mean(), _LEAST_CONFIDENCE):
        raise PoorScanError("The retina is upside down: the vitreous must be at the top.")
    readable = _is_sure(found.trust, found, axial_mm, lateral_mm)
    if readable.mean() < _LEAST_READABLE:
        raise PoorScanError(
            "No retina could be read in most of the scan. The eye may have been closed, the signal "
            "weak, or the retina out of the frame."
        )
    return readable


def check_macula(readable: NDArray[np.bool_], frame: FovealFrame) -> None:
    distance = frame.distance(readable.shape)
    for diameter, most in _MOST_UNREADABLE:
        unreadable = 1 - readable[distance <= diameter / 2].mean()
        if unreadable > most:
            raise PoorScanError(
                f"{unreadable:.0%} of the central {diameter} mm could not be read, as after a "
                "blink, under a shadow, or where the retina leaves the frame."
            )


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
    sure = ndimage.uniform_filter1d(confidence, window, axis=1) >= _LEAST_CONFIDENCE
    total_um = (found.surfaces[:, BM] - found.surfaces[:, ILM]) * axial_mm * 1000
    return np.asarray(sure & (confidence > 0) & (total_um >= _LEAST_RETINA_UM))
