"""Join the vessel shadows of adjacent B-scans into lines.

B-scans lie several vessel widths apart, so a vessel crosses them as a row of dots. Two visits
rarely sample the same places, and their dots match only once they have been joined.
"""

import numpy as np
from numpy.typing import NDArray

_MAX_SLOPE = 2.5  # mm along the B-scans for each mm across; a flatter vessel shows too rarely
_ROW_MM = 0.045  # about the distance between the rows that are filled in
_SCRAMBLE_MM = 0.9

Cells = NDArray[np.float32]


def trace(shadows: Cells, cell_mm: tuple[float, float]) -> tuple[Cells, int]:
    """Draw the vessels in each gap between rows of shadows, which are 0 where there is none.

    Return the drawing, and its number of rows to a gap. These divide the gap into equal bands.
    """
    per_gap, columns = max(1, round(cell_mm[0] / _ROW_MM)), shadows.shape[1]
    runs, strengths = _segments(shadows, cell_mm)
    margin = int(abs(runs).max())
    strengths = np.pad(strengths, ((0, 0), (0, 0), (margin, margin)))
    drawn = np.zeros((len(shadows) - 1, per_gap, columns), np.float32)
    for run, strength in zip(runs, strengths, strict=True):
        for row in range(per_gap):
            start = margin - round(run * (row + 0.5) / per_gap)
            np.maximum(drawn[:, row], strength[:, start : start + columns], out=drawn[:, row])
    return drawn.reshape(-1, columns), per_gap


def clarity(shadows: Cells, cell_mm: tuple[float, float]) -> float:
    """How much better the shadows join into lines than they do with the rows out of register.

    It is about 0 for noise, however strong.
    """
    rows, columns = np.indices(shadows.shape)
    offsets = (rows**2 + rows) // 2 * round(_SCRAMBLE_MM / cell_mm[1])  # no line stays straight
    scrambled = shadows[rows, (columns + offsets) % shadows.shape[1]]
    found, chance = ((_segments(each, cell_mm)[1] ** 4).sum() for each in (shadows, scrambled))
    return float(found / chance - 1) if chance > 0 else 0.0


def _segments(shadows: Cells, cell_mm: tuple[float, float]) -> tuple[NDArray[np.intp], Cells]:
    """Score every straight segment from one row to the next.

    Return each run, in cells along the row, and the strengths as (runs, gaps, starting cells). A
    segment is strong if both its ends are shaded, and so is its continuation to either side.
    """
    longest, columns = round(_MAX_SLOPE * cell_mm[0] / cell_mm[1]), shadows.shape[1]
    runs, margin = np.arange(-longest, longest + 1), 2 * longest
    padded = np.pad(shadows, ((1, 1), (margin, margin)))
    # A vessel bends, so its continuation may be a cell to either side.
    loose = np.maximum(padded, np.maximum(np.roll(padded, 1, 1), np.roll(padded, -1, 1)))

    def at(values: Cells, row: int, run: int) -> Cells:
        start = margin + row * run
        return values[1 + row : len(shadows) + row, start : start + columns]

    strengths = [
        at(padded, 0, run) * at(padded, 1, run) * (at(loose, -1, run) + at(loose, 2, run))
        for run in runs
    ]
    return runs, np.sqrt(np.stack(strengths))
