"""Fail a scan that has too much unreadable area, from clipping, blinks or shadows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import BM, ILM, Fluid
from ai.core.codes import QualityCode, QualityProblem
from ai.measure.maps import middle_distance, smooth
from ai.measure.retina import Retina

# Diameter about the fovea in mm, and the share of its scanned part that may be unreadable.
_MAX_UNREADABLE = ((1, 0.1), (3, 0.05), (6, 0.1))
_BLINK_MM, _BLINK_WITHIN_MM = 0.2, 2.5
_FOVEA_GAP_MM = 0.25  # a gap of this radius can hide the fovea
_NEAR_EDGE_UM = 30
_FLUID_REACH_MM = 0.15
_MAX_HIDDEN, _NEGLIGIBLE_NL = 0.05, 2.0


def gap_problems(retina: Retina, near_disc: NDArray[np.bool_]) -> Iterator[QualityProblem]:
    """Yield each check that the gaps fail. The first is the cause, unless a reviewer accepts it."""
    yield from filter(None, [_blink(retina) or _unreadable(retina)])
    yield from filter(None, [_hidden_fovea(retina, near_disc)])
    yield from filter(None, [_hidden_fluid(retina, near_disc)])


def _blink(retina: Retina) -> QualityProblem | None:
    """Check for a run of unreadable B-scans near the fovea."""
    frame, in_macula = retina.frame, retina.frame.distance(retina.readable.total.shape) <= 3
    is_lost = (retina.readable.total & in_macula).sum(1) < 0.2 * in_macula.sum(1)
    offset_mm = (np.arange(len(is_lost)) - frame.bscan) * frame.raster.between_mm
    for (run,) in ndimage.find_objects(ndimage.label(is_lost)[0]):
        count = run.stop - run.start
        width_mm = count * frame.raster.between_mm
        if width_mm >= _BLINK_MM and np.abs(offset_mm[run]).min() <= _BLINK_WITHIN_MM:
            cause = _cause(retina, in_macula & is_lost[:, None], "as after a blink")
            return QualityProblem(
                QualityCode.BLINK, f"A band {width_mm:.1f} mm wide could not be read, {cause}."
            )
    return None


def _unreadable(retina: Retina) -> QualityProblem | None:
    """Check the unreadable share of each circle about the fovea."""
    distance = retina.frame.distance(retina.readable.total.shape)
    for diameter, limit in _MAX_UNREADABLE:
        inside = distance <= diameter / 2
        if (share := 1 - retina.readable.total[inside].mean()) > limit:
            cause = _cause(
                retina, inside & ~retina.readable.total, "as under a shadow or after a blink"
            )
            return QualityProblem(
                QualityCode.UNREADABLE_AREA,
                f"{share:.0%} of the central {diameter} mm could not be read, {cause}.",
            )
    return None


def _hidden_fovea(retina: Retina, near_disc: NDArray[np.bool_]) -> QualityProblem | None:
    """Check for a large gap that is nearer the scan's middle than the fovea that was found.

    If the true fovea lies in a gap, the search settles for another hollow.
    """
    frame, raster = retina.frame, retina.frame.raster
    spacing = raster.between_mm, raster.lateral_mm
    gaps = ~retina.readable.total & ~near_disc
    is_deep = ndimage.distance_transform_edt(gaps, spacing) >= _FOVEA_GAP_MM
    distance = middle_distance(raster, retina.readable.total.shape)
    nearer = is_deep & (distance < distance[round(frame.bscan), round(frame.column)])
    if not nearer.any():
        return None
    cause = _cause(retina, nearer, "as under a shadow")
    return QualityProblem(
        QualityCode.FOVEA_HIDDEN,
        f"The middle of the scan could not be read, {cause}, and the fovea may lie there.",
    )


def _hidden_fluid(retina: Retina, near_disc: NDArray[np.bool_]) -> QualityProblem | None:
    """Check that the gaps hide little fluid, assuming that each is as wet as its surroundings."""
    raster, readable = retina.frame.raster, retina.readable.fluid
    if not (gaps := ~readable & ~near_disc).any():
        return None
    for fluid, nl in zip(Fluid, retina.segmentation.fluid_rows * raster.voxel_nl, strict=True):
        nearby = smooth(np.where(readable, nl, np.nan), raster, _FLUID_REACH_MM)
        hidden = np.nansum(nearby[gaps])
        if hidden > max(_NEGLIGIBLE_NL, _MAX_HIDDEN * nl[readable].sum()):
            return QualityProblem(
                QualityCode.FLUID_HIDDEN,
                f"A part that could not be read lies in the {fluid}, whose volume would be "
                "too low.",
            )
    return None


def _cause(retina: Retina, ascans: NDArray[np.bool_], default: str) -> str:
    """The likely cause of unreadable A-scans, for a message: clipping, or else `default`."""
    seg, margin = retina.segmentation, _NEAR_EDGE_UM / 1000 / retina.frame.raster.axial_mm
    at_edge = (seg.surfaces[:, ILM] < margin) | (seg.surfaces[:, BM] > seg.rows - margin)
    is_clipped = at_edge & (seg.signal_db > 0) & (seg.surfaces[:, BM] > margin)
    return "where the retina leaves the frame" if is_clipped[ascans].mean() > 0.3 else default
