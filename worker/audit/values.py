"""Conditions on measured values, as in "gcipl_um<70"."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, func, select

from ai.core.anatomy import Fluid, Layer
from ai.core.findings import TOTAL, WET_NL
from worker.db.tables import Comparison, Measurement, Result

DIFFERENCE = "difference_um"
HEADLINES = {
    "center_um": "thickness_um.total.center",
    "gcipl_um": "thickness_um.GCIPL.annulus",
    "irf_nl": "fluid_nl.IRF",
    "srf_nl": "fluid_nl.SRF",
    "ped_nl": "fluid_nl.PED",
}
_SIGNS: dict[str, Callable[[Any, float], Any]] = {
    "<=": operator.le, "≤": operator.le, ">=": operator.ge, "≥": operator.ge,
    "<": operator.lt, ">": operator.gt, "==": operator.eq, "=": operator.eq,
}  # fmt: skip
_FORM = re.compile(rf"([\w.-]+) *({'|'.join(_SIGNS)}) *([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))")


@dataclass(frozen=True)
class Limit:
    name: str
    sign: str
    value: float

    @classmethod
    def parse(cls, text: str) -> "Limit":
        if not (found := _FORM.fullmatch(text.strip().lower())):
            raise ValueError("write a name, a sign and a number with a point, as in gcipl_um<70.5")
        if found[1] not in (known := [*_measured(), DIFFERENCE]):
            (nearest,) = get_close_matches(found[1], known, 1, 0)
            raise ValueError(f"no value has that name; the nearest is {nearest}")
        return cls(found[1], found[2], float(found[3]))

    def on_result(self) -> ColumnElement[bool]:
        """A value that was withheld meets no condition."""
        if self.name == DIFFERENCE:
            its = (Comparison.right_result_id == Result.id) | (
                Comparison.left_result_id == Result.id
            )
            return select(Comparison.id).where(its, Comparison.is_current, self.on_pair()).exists()
        rows = select(Measurement.id).filter_by(result_id=Result.id, **_measured()[self.name])
        return rows.where(_SIGNS[self.sign](Measurement.value, self.value)).exists()

    def on_pair(self) -> ColumnElement[bool]:
        met: ColumnElement[bool] = _SIGNS[self.sign](Comparison.difference_um, self.value)
        return met


def is_wet() -> ColumnElement[bool]:
    """Of a result. NULL if nothing was measured."""
    nl = select(func.sum(Measurement.value)).filter_by(
        result_id=Result.id, quantity="volume", zone="scan"
    )
    return nl.where(Measurement.structure.in_([Fluid.IRF, Fluid.SRF])).scalar_subquery() >= WET_NL


@cache
def measured_paths() -> dict[str, dict[str, str]]:
    """Each thickness and volume by its path in the JSON, and the row that holds it."""
    from ai.measure.thickness import VOLUME_CIRCLES
    from ai.measure.zones import ANNULUS, CIRCLES, ETDRS

    names = {
        f"{group}.{structure}.{zone}": {"quantity": quantity, "structure": structure, "zone": zone}
        for group, quantity, structures, zones in (
            ("thickness_um", "thickness", [TOTAL, *Layer], ETDRS),
            ("thickness_um", "thickness", [Layer.GCIPL], ANNULUS),
            ("volume_mm3", "volume", [TOTAL, *Layer], VOLUME_CIRCLES),
            ("fluid_zones_nl", "volume", Fluid, CIRCLES),
        )
        for structure in structures
        for zone in zones
    }
    for fluid in Fluid:
        names[f"fluid_nl.{fluid}"] = {"quantity": "volume", "structure": fluid, "zone": "scan"}
    return names


@cache
def _measured() -> dict[str, dict[str, str]]:
    """A value is also known by its column's heading."""
    names = measured_paths() | {"ms.score": {"quantity": "ms_score"}}
    names |= {path.replace(".", "_").replace("-", "_"): row for path, row in names.items()}
    names |= {heading: names[path] for heading, path in HEADLINES.items()}
    return {name.lower(): row for name, row in names.items()}
