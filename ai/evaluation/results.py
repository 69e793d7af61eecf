"""The result of one evaluation: tables of metrics, and B-scans to draw as overlays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

Row = dict[str, float]


@dataclass(frozen=True)
class MetricTable:
    """A titled table of metrics, with any published results to compare them with."""

    title: str
    rows: dict[str, Row]
    published: dict[str, Row] = field(default_factory=dict)  # printed, but not put in the card

    def text(self) -> str:
        rows = self.rows | {f"{method} (paper)": row for method, row in self.published.items()}
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        cells = [[label, *(row.get(column) for column in columns)] for label, row in rows.items()]
        return f"{self.title}\n{tabulate(cells, ['', *columns], floatfmt='.3f')}"


@dataclass(frozen=True)
class Labels:
    """One B-scan's surfaces and fluid, from the model or from the reference."""

    surfaces: NDArray[np.float32] | None = None  # (any, columns)
    fluid: NDArray[np.uint8] | None = None  # 0, or 1 + the index in Fluid


@dataclass(frozen=True)
class Case:
    """One B-scan to draw, with the model's labels (`found`) and the reference's (`true`)."""

    caption: str
    badness: float  # higher is worse; comparable only within one test
    image: NDArray[Any]
    found: Labels
    true: Labels


@dataclass(frozen=True)
class EvalResult:
    """What one evaluation was run on, its metrics, and its B-scans to draw."""

    tested_on: str  # the maker, the disease and how many eyes
    tables: list[MetricTable]
    cases: list[Case] = field(default_factory=list)


def best_and_worst(cases: list[Case], each: int = 2) -> list[Case]:
    """The `each` best cases and then the `each` worst, with none repeated."""
    ordered = sorted(cases, key=lambda case: case.badness)
    return ordered[:each] + ordered[each:][-each:]
