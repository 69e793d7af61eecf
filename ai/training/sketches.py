"""Label B-scans from rough lines, where their lesions are too large for a teacher model.

The table has a row for each line: the picture's `name`; the `line`, which is ILM, BM, or the roof
of an SRF or a PED that lies on BM; and its `points`, as in "0:210 300:242 629:205" (column:row).
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import Akima1DInterpolator

from ai.core.anatomy import BM, ILM, ISE_OS, ISM_ISE
from ai.core.errors import UserError
from ai.core.tables import read_rows
from ai.datasets.example import AllowedClasses, Example

Sketch = list[tuple[str, Akima1DInterpolator]]

_SLACK_UM = 18  # how far off a line may be
_RPE_UM = 30


def read_sketches(table: Path) -> dict[str, Sketch]:
    """Read a table of lines, and return each picture's sketch by the picture's name."""
    sketches: dict[str, Sketch] = {}
    for where, row in read_rows(table, ("name", "line", "points")):
        if (line := row["line"].upper()) not in ("ILM", "BM", "SRF", "PED"):
            raise UserError(f"{where} must name the line as ILM, BM, SRF or PED.")
        try:
            columns, rows = np.array([p.split(":") for p in row["points"].split()], float).T
            curve = Akima1DInterpolator(columns, rows, method="makima")
        except ValueError:
            raise UserError(f"{where} needs points as column:row, from left to right.") from None
        sketches.setdefault(row["name"], []).append((line, curve))
    return sketches


def with_sketch(example: Example, sketch: Sketch) -> Example:
    """Bound an example's surfaces by the lines, and label the fluid under each SRF or PED roof.

    The data set's own labels win where they disagree.
    """
    slack, rpe = np.divide((_SLACK_UM, _RPE_UM), example.axial_mm * 1000)
    rows, columns = (np.arange(size) for size in example.fluid.shape)
    highest, lowest, fluid = example.highest.copy(), example.lowest.copy(), example.fluid.copy()

    def bound(surface: int, top: NDArray[np.float64], bottom: NDArray[np.float64]) -> None:
        """Tighten a surface's bounds. A NaN, as beyond a line's ends, leaves them as they are."""
        pair = np.fmax(highest[surface], top), np.fmin(lowest[surface], bottom)
        highest[surface], lowest[surface] = np.clip(pair, highest[surface], lowest[surface])

    membrane = np.full(len(columns), np.nan)
    for line, curve in sorted(sketch, key=lambda each: each[0] != "BM"):
        drawn = curve(columns)
        if line == "ILM":
            for surface in range(ILM, BM):
                bound(surface, drawn - slack, drawn + (slack if surface == ILM else np.nan))
            fluid[(rows[:, None] < drawn) & (fluid & AllowedClasses.DRY > 0)] = AllowedClasses.DRY
            continue
        if line == "BM":
            bound(BM, (membrane := drawn) - slack, drawn + slack)
            continue
        floor = membrane - rpe * (line == "SRF")
        if line == "SRF":
            bound(ISE_OS, floor - slack + 0 * drawn, floor + slack + 0 * drawn)
        bound(ISM_ISE if line == "SRF" else ISE_OS, np.full_like(drawn, np.nan), drawn + slack)
        inside = (rows[:, None] > drawn + slack) & (rows[:, None] < floor - slack)
        fluid[inside & (fluid & AllowedClasses[line] > 0)] = AllowedClasses[line]
    return replace(example, highest=highest, lowest=lowest, fluid=fluid)
