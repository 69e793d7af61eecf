"""Detect eye motion between two B-scans, as a break in the map of total thickness.

Motion along the beam changes no thickness, and is ignored.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM
from ai.core.codes import QualityCode, QualityProblem
from ai.measure.maps import Map, smooth
from ai.measure.retina import Retina

_WITHIN_MM = 2.3  # motion is sought this far from the fovea, along and across the B-scans
_SMOOTHING_MM = 0.12  # enough to hide the vessels that cross a B-scan
_SHIFTS_MM = np.arange(-33, 34) * 0.03
_MIN_SHIFT_MM, _MIN_MISFIT_UM = 0.2, 4.0
# A true shift breaks the profile in proportion to its size. A vessel that runs along the B-scans
# makes a small misfit, which some large shift can remove by chance. The arcades make the largest.
_MIN_UM_PER_MM, _ARCADE_UM_PER_MM, _ARCADES_FROM_MM = 8.0, 12.0, 2.0
_MAX_MISFIT_LEFT = 0.5  # the share of a misfit that may remain once a shift is undone
# Extrapolation puts half of a lasting move into each adjacent gap, in reverse. A lesion or a stray
# surface in one B-scan is wholly reversed in the next gap.
_MAX_REVERSED = 0.8
_USUAL_GAP_MM = 0.125  # between B-scans; across a wider gap, anatomy alone makes a larger misfit
_TIMES_NEARBY = 1.5
_MIN_JUMP_UM, _TIMES_USUAL, _NEARBY_MM = 12.0, 3.5, 1.0


def motion_problems(retina: Retina) -> Iterator[QualityProblem]:
    """Yield the first sideways shift or jump in thickness between B-scans near the fovea."""
    frame, raster = retina.frame, retina.frame.raster
    total = retina.thickness(ILM, BM)
    total = np.where(retina.readable.total, smooth(total, raster, _SMOOTHING_MM, 1e-6), np.nan)
    along = (np.arange(total.shape[1]) - frame.column) * raster.lateral_mm
    central = abs(along) <= _WITHIN_MM
    # Compare across an unreadable B-scan too, since that is where an eye is likely to have moved.
    kept = np.flatnonzero(retina.readable.total[:, central].mean(1) > 0.7)
    before, after = _predictions(total[kept], kept)
    before[:, ~central] = np.nan
    middles, widths = (kept[1:-2] + kept[2:-1]) / 2, np.diff(kept)[1:-1]
    usable = np.isfinite(before - after).sum(1) > 0.5 * central.sum()
    before, after, widths = before[usable], after[usable], widths[usable]
    across = (middles[usable] - frame.bscan) * raster.between_mm
    steps = after - before
    jumps = _medians(abs(steps)) / widths**0.5
    shapes = _centered(steps)
    misfits = np.nanmean(abs(shapes), 1)
    for k in np.flatnonzero(abs(across) <= _WITHIN_MM).tolist():
        # A move breaks one gap. The folds of a puckered retina disturb the gaps around it too.
        is_nearby = (abs(np.arange(len(jumps)) - k) > 1) & (abs(across - across[k]) <= _NEARBY_MM)
        around = misfits[is_nearby]
        stands_out = not len(around) or misfits[k] > _TIMES_NEARBY * np.median(around)
        scaled_um = misfits[k] / max(1, widths[k] * raster.between_mm / _USUAL_GAP_MM)
        is_break = stands_out and scaled_um > _MIN_MISFIT_UM
        lasts = is_break and _share_reversed(shapes, k) < _MAX_REVERSED
        shift_mm = _shift_mm(before[k], after[k], along) if lasts else 0
        um_per_mm = _MIN_UM_PER_MM if abs(across[k]) < _ARCADES_FROM_MM else _ARCADE_UM_PER_MM
        if shift_mm >= _MIN_SHIFT_MM and scaled_um > um_per_mm * shift_mm:
            yield QualityProblem(
                QualityCode.MOTION,
                f"The eye moved sideways by about {shift_mm:.1f} mm between two B-scans.",
            )
            return
        nearby = jumps[is_nearby]
        min_um = _MIN_JUMP_UM * max(1, raster.between_mm / _USUAL_GAP_MM)
        if len(nearby) >= 4 and jumps[k] > max(min_um, _TIMES_USUAL * np.median(nearby)):
            yield QualityProblem(
                QualityCode.MOTION,
                "The retina's thickness breaks between two B-scans: the eye moved, or a surface "
                "was not found.",
            )
            return


def _predictions(rows: Map, indices: NDArray[np.intp]) -> tuple[Map, Map]:
    """Extrapolate the thickness to the middle of each gap, from the two B-scans on either side."""
    steps = np.diff(indices)[:, None]
    slopes, half = np.diff(rows, axis=0) / steps, steps[1:-1] / 2
    return rows[1:-2] + slopes[:-2] * half, rows[2:-1] - slopes[2:] * half


def _shift_mm(before: Map, after: Map, along: NDArray[np.float64]) -> float:
    """The size of the sideways shift that best fits two profiles; 0 if it leaves much misfit."""
    moved = [np.interp(along + mm, along, after, np.nan, np.nan) for mm in _SHIFTS_MM]
    differences = np.array(moved) - before
    known = np.isfinite(differences).sum(1)
    enough = known >= 0.6 * known.max()
    differences, shifts = differences[enough], abs(_SHIFTS_MM[enough])
    misfits = np.nanmean(abs(_centered(differences)), 1)
    best, unmoved = misfits.argmin(), misfits[shifts.argmin()]
    return float(shifts[best]) if misfits[best] < _MAX_MISFIT_LEFT * unmoved else 0


def _share_reversed(shapes: Map, k: int) -> float:
    """The largest share of gap `k`'s difference in shape that an adjacent gap has in reverse."""
    near, own = np.nan_to_num(shapes[max(0, k - 1) : k + 2]), np.nan_to_num(shapes[k])
    return float(-(near @ own).min() / (own @ own))


def _centered(differences: Map) -> Map:
    """Subtract each row's median, which leaves how two profiles differ in shape."""
    return differences - _medians(differences)[:, None]


def _medians(rows: Map) -> NDArray[np.float64]:
    """Each row's median, without its NaNs. numpy's own nanmedian is slow on short rows."""
    middles = (np.isfinite(rows).sum(1, keepdims=True) - (1, 0)) // 2
    return np.asarray(np.take_along_axis(np.sort(rows), middles, 1).mean(1))  # NaNs sort last
