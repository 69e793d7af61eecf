"""SQL conditions on measured values, for filters such as `--where "gcipl_um<70"`."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, func, select

from ai.core.anatomy import Fluid, Layer
from ai.core.findings import WET_NL
from ai.core.ring import PRNFL
from worker.audit.paths import measured_paths
from worker.db.tables import Comparison, Measurement, Result

# Between the eyes, so they are a comparison's and not a result's. Each names its measure.
DIFFERENCES = {"difference_um": Layer.GCIPL, "prnfl_difference_um": PRNFL}
HEADLINES = {  # the main columns of a result, and their paths in its JSON
    "center_um": "thickness_um.total.center",
    "gcipl_um": "thickness_um.GCIPL.annulus",
    "irf_nl": "fluid_nl.IRF",
    "srf_nl": "fluid_nl.SRF",
    "ped_nl": "fluid_nl.PED",
    "prnfl_um": "thickness_um.pRNFL.global",
}
_OPERATORS: dict[str, Callable[[Any, float], Any]] = {
    "<=": operator.le, "≤": operator.le, ">=": operator.ge, "≥": operator.ge,
    "<": operator.lt, ">": operator.gt, "==": operator.eq, "=": operator.eq,
}  # fmt: skip
_SYNTAX = re.compile(rf"([\w.-]+) *({'|'.join(_OPERATORS)}) *([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))")


@dataclass(frozen=True)
class Threshold:
    """One `where` filter: a value's name, a comparison operator and a number."""

    name: str
    sign: str
    value: float

    @classmethod
    def parse(cls, text: str) -> "Threshold":
        """Parse text such as `gcipl_um<70`. Raises ValueError for bad syntax or an unknown name."""
        if not (found := _SYNTAX.fullmatch(text.strip().lower())):
            raise ValueError("write a name, a sign and a number with a point, as in gcipl_um<70.5")
        if found[1] not in (known := [*_value_names(), *DIFFERENCES]):
            (nearest,) = get_close_matches(found[1], known, 1, 0)
            raise ValueError(f"no value has that name; the nearest is {nearest}")
        return cls(found[1], found[2], float(found[3]))

    def on_result(self) -> ColumnElement[bool]:
        """SQL condition on `Result`. A value that was withheld meets no condition."""
        if self.name in DIFFERENCES:
            right, left = Comparison.right_result_id, Comparison.left_result_id
            own = (right == Result.id) | (left == Result.id)
            return select(Comparison.id).where(own, Comparison.is_current, self.on_pair()).exists()
        rows = select(Measurement.id).filter_by(result_id=Result.id, **_value_names()[self.name])
        return rows.where(_OPERATORS[self.sign](Measurement.value, self.value)).exists()

    def on_pair(self) -> ColumnElement[bool]:
        """SQL condition on a `Comparison`'s inter-eye difference."""
        met: ColumnElement[bool] = _OPERATORS[self.sign](Comparison.difference_um, self.value)
        return met & (Comparison.measure == DIFFERENCES[self.name])


def is_wet() -> ColumnElement[bool]:
    """SQL condition: a result's IRF and SRF add up to `WET_NL` or more. NULL if not measured."""
    return _over_irf_and_srf(func.sum(Measurement.value)) >= WET_NL


def is_wetness_known() -> ColumnElement[bool]:
    """SQL condition: a result is wet, or neither its IRF nor its SRF is withheld."""
    return is_wet() | (_over_irf_and_srf(func.count()) == 2)


def _over_irf_and_srf(aggregate: ColumnElement[Any]) -> ColumnElement[Any]:
    volumes = select(aggregate).where(Measurement.structure.in_([Fluid.IRF, Fluid.SRF]))
    volumes = volumes.select_from(Measurement)
    return volumes.filter_by(result_id=Result.id, quantity="volume", zone="scan").scalar_subquery()


@cache
def _value_names() -> dict[str, dict[str, str]]:
    """Map each name that `where` accepts, a JSON path or a column heading, to its row's key."""
    names = measured_paths() | {"ms.score": {"quantity": "ms_score"}}
    names |= {path.replace(".", "_").replace("-", "_"): row for path, row in names.items()}
    names |= {heading: names[path] for heading, path in HEADLINES.items()}
    return {name.lower(): row for name, row in names.items()}
