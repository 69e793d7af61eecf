"""Find where the eye moved between two B-scans, as a break in the map of total thickness.

A move along the beam changes no thickness, and is not looked for.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM
from ai.core.codes import QualityCode, QualityProblem
from ai.measure.maps import Map, smooth
from ai.measure.retina import Retina

_WITHIN_MM = 2.3  # of the fovea, along the B-scans and across them
_SMOOTHING_MM = 0.12  # which hides the vessels
_SHIFTS_MM = np.arange(-33, 34) * 0.03
_LEAST_SHIFT_MM, _LEAST_MISFIT_UM, _MENDED = 0.2, 4.0, 0.5
_USUAL_GAP_MM = 0.125  # across a wider one, anatomy alone makes a larger misfit
_TIMES_NEARBY = 1.5
_LEAST_JUMP_UM, _TIMES_USUAL, _NEARBY_MM = 12.0, 3.5, 1.0


def motion_problems(retina: Retina) -> Iterator[QualityProblem]:
    frame, raster = retina.frame, retina.frame.raster
    total = retina.thickness(ILM, BM)
    total = np.where(retina.readable.total, smooth(total, raster, _SMOOTHING_MM, 1e-6), np.nan)
    along = (np.arange(total.shape[1]) - frame.column) * raster.lateral_mm
    central = abs(along) <= _WITHIN_MM
    # A lost B-scan is bridged, since that is just where an eye is likely to have moved.
    kept = np.flatnonzero(retina.readable.total[:, central].mean(1) > 0.7)
    before, after = _predictions(total[kept], kept)
    before[:, ~central] = np.nan
    middles, widths = (kept[1:-2] + kept[2:-1]) / 2, np.diff(kept)[1:-1]
    usable = np.isfinite(before - after).sum(1) > 0.5 * central.sum()
    before, after, widths = before[usable], after[usable], widths[usable]
    across = (middles[usable] - frame.bscan) * raster.between_mm
    jumps = np.array([np.nanmedian(abs(each)) for each in after - before]) / widths**0.5
    steps = after - before
    misfits = np.array([np.nanmean(abs(each - np.nanmedian(each))) for each in steps])
    for k in np.flatnonzero(abs(across) <= _WITHIN_MM):
        # A move breaks one gap. The folds of a puckered retina disturb the gaps around it too.
        is_nearby = (abs(np.arange(len(jumps)) - k) > 1) & (abs(across - across[k]) <= _NEARBY_MM)
        stands_out = not is_nearby.any() or misfits[k] > _TIMES_NEARBY * np.median(
            misfits[is_nearby]
        )
        gap_mm = widths[k] * raster.between_mm
        if stands_out and (shift_mm := _shift_mm(before[k], after[k], along, gap_mm)):
            yield QualityProblem(
                QualityCode.MOTION,
                f"The eye moved sideways by about {shift_mm:.1f} mm between two B-scans.",
            )
            return
        nearby, least_um = (
            jumps[is_nearby],
            _LEAST_JUMP_UM * max(1, raster.between_mm / _USUAL_GAP_MM),
        )
        if len(nearby) >= 4 and jumps[k] > max(least_um, _TIMES_USUAL * np.median(nearby)):
            yield (
                QualityProblem(
                    QualityCode.MOTION,
                    "The retina's thickness breaks between two B-scans: the eye "
                    "moved, or a surface "
                    "was not found.",
                )
            )
            return


def _predictions(rows: Map, places: NDArray[np.intp]) -> tuple[Map, Map]:
    """What the two B-scans on each side of a gap predict for its middle."""
    steps = np.diff(places)[:, None]
    slopes, half = np.diff(rows, axis=0) / steps, steps[1:-1] / 2
    return rows[1:-2] + slopes[:-2] * half, rows[2:-1] - slopes[2:] * half


def _shift_mm(before: Map, after: Map, along: NDArray[np.float64], gap_mm: float) -> float | None:
    """The sideways shift that mends most of a misfit, if a large one does."""
    moved = [np.interp(along + mm, along, after, np.nan, np.nan) for mm in _SHIFTS_MM]
    differences = np.array(moved) - before
    known = np.isfinite(differences).sum(1)
    enough = known >= 0.6 * known.max()
    differences, shifts = differences[enough], abs(_SHIFTS_MM[enough])
    # numpy's own nanmedian is slow on short rows. Sorted, the NaNs come last.
    middles = (known[enough, None] - (1, 0)) // 2
    medians = np.take_along_axis(np.sort(differences), middles, 1).mean(1, keepdims=True)
    misfit = np.nanmean(abs(differences - medians), 1)
    best, unmoved = misfit.argmin(), misfit[shifts.argmin()]
    is_large = unmoved > _LEAST_MISFIT_UM * max(1, gap_mm / _USUAL_GAP_MM)
    is_mended = is_large and misfit[best] < _MENDED * unmoved
    return float(shifts[best]) if is_mended and shifts[best] >= _LEAST_SHIFT_MM else None
