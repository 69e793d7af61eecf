"""Both eyes over time, laid out for an SVG. A line joins only what may be compared."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime

from ai.comparison.follow_up import baseline_start
from ai.core.anatomy import Eye
from ai.core.change import RETEST_UM
from ai.core.findings import TOTAL, Findings
from worker.pipeline.history import History, Measured


@dataclass(frozen=True)
class Point:
    day: date
    value: float


@dataclass(frozen=True)
class Series:
    eye: Eye
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    LEFT, RIGHT, TOP, BOTTOM = 44, 404, 12, 196  # of the plot, in a view of 420 by 224

    title: str
    unit: str
    series: list[Series]
    ticks: list[int]
    days: list[date]  # the first and the last
    noise: float | None  # about each series' first value

    def x(self, day: date) -> float:
        span = (self.days[-1] - self.days[0]).days
        share = (day - self.days[0]).days / span if span else 0.5
        return round(self.LEFT + 14 + share * (self.RIGHT - self.LEFT - 28), 1)

    def y(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return round(self.BOTTOM - (value - low) / (high - low) * (self.BOTTOM - self.TOP), 1)


def charts(history: History[Measured]) -> list[Chart]:
    """A narrower axis would make noise look like change."""
    runs = _runs(history)
    days = sorted(day for run in runs for day in run.visits)
    gcipl = [
        part
        for each in _series(runs, Findings.comparable_gcipl)
        for part in _parted(each, [day for eye, day in history.neuritis if eye == each.eye])
    ]
    drawn = (
        ("GCIPL annulus", "µm", gcipl, 14, RETEST_UM),
        ("Central subfield", "µm", _series(runs, _center), 60, None),
        ("Fluid, IRF and SRF", "nL", _series(runs, Findings.wet_nl), 20, None),
    )
    return [
        Chart(title, unit, series, _ticks(series, span), sorted({*days[:1], *days[-1:]}), noise)
        for title, unit, series, span, noise in drawn
    ]


@dataclass(frozen=True)
class _Run:
    """Of one eye, device, protocol and model."""

    scans: list[Measured]

    @property
    def visits(self) -> dict[date, Findings]:
        """Each day's latest."""
        return {day: each.findings for each in self.scans if (day := each.acquisition.day)}


def _runs(history: History[Measured]) -> list[_Run]:
    runs: list[_Run] = []
    for each in sorted(history.scans, key=lambda each: each.acquisition.taken or datetime.min):  # noqa: DTZ901
        eye = each.acquisition.eye
        alike = {id(e) for e in history.comparable_with(each) if e.acquisition.eye == eye}
        if run := next((run for run in runs if alike.issuperset(map(id, run.scans))), None):
            run.scans.append(each)
        else:
            runs.append(_Run([each]))
    return runs


def _series(runs: list[_Run], read: Callable[[Findings], float | None]) -> list[Series]:
    return [
        Series(run.scans[0].acquisition.eye, points)
        for run in runs
        if (
            points := [
                Point(d, v) for d, each in run.visits.items() if (v := read(each)) is not None
            ]
        )
    ]


def _parted(series: Series, onsets: list[date]) -> list[Series]:
    """Optic neuritis starts a new baseline, once it has settled."""
    parts: dict[date | None, list[Point]] = {}
    for point in series.points:
        start = baseline_start(point.day, onsets)
        parts.setdefault(start and min(start, point.day), []).append(point)  # unsettled ones alone
    return [Series(series.eye, points) for points in parts.values()]


def _center(found: Findings) -> float | None:
    return (found.thickness_um or {}).get(TOTAL, {}).get("center")


def _ticks(series: list[Series], least_span: float) -> list[int]:
    if not (values := [point.value for each in series for point in each.points]):
        return []
    span = max(least_span, 1.3 * (max(values) - min(values)))
    low = max(0, (min(values) + max(values) - span) / 2)
    step = next(k * 10**e for e in range(9) for k in (1, 2, 5) if k * 10**e >= span / 5)
    steps = range(math.floor(low / step), math.ceil((low + span) / step) + 1)
    return [int(step * each) for each in steps]
