"""Compute one eye's change over visits that share a device, a protocol and a model."""

from datetime import date, timedelta

import numpy as np
import scipy  # its submodules load on first use

from ai.comparison.course import center_um, judge_course
from ai.core.change import Change, ChangeSize, Difference, Slope, Visit
from ai.core.findings import Findings
from ai.core.markers import Marker

_NEURITIS_DELAY = timedelta(days=90)  # most GCIPL loss comes within two months of onset
_MIN_VISITS, _MIN_SPAN = 3, timedelta(days=730)  # for a slope


def compute_change(visits: dict[date, Findings], onsets: list[date]) -> Change | None:
    """Compare an eye's latest visit with its earlier ones. Return None if there are none.

    `onsets` are the dates on which optic neuritis began in this eye.
    """
    *earlier, today = sorted(visits)
    if not earlier:
        return None
    now, before = visits[today], visits[earlier[-1]]
    marker, now_um, before_um = now.marker, center_um(now), center_um(before)
    values, reason = _marker_values(visits, onsets)
    days = sorted(values)[:-1]
    differences = [
        _difference(day, values[today] - values[day], marker)
        for day in dict.fromkeys(days[-1:] + days[:1])
    ]
    return Change(
        last_visit=earlier[-1],
        center_um=None if now_um is None or before_um is None else _round(now_um - before_um),
        fluid_nl={
            name: _round(nl - then)
            for name, nl in (now.fluid_nl or {}).items()
            if nl is not None and (then := (before.fluid_nl or {})[name]) is not None
        },
        course=None if now.ring else judge_course(before, now),
        gcipl=[] if now.ring else differences,
        prnfl=differences if now.ring else [],
        measure=marker.structure,
        noise_um=marker.retest_um,
        slope=_slope(values, marker),
        reason=reason,
        visits=[
            Visit(
                day=day,
                center_um=center_um(each),
                gcipl_um=None if now.ring else values.get(day),
                prnfl_um=values.get(day) if now.ring else None,
                fluid_nl=each.fluid_nl or {},
            )
            for day, each in sorted(visits.items())
        ],
    )


def baseline_start(day: date, onsets: list[date]) -> date | None:
    """The earliest date for a baseline: 90 days after the last optic neuritis up to `day`.

    Return None if there was no optic neuritis by then.
    """
    return max((onset + _NEURITIS_DELAY for onset in onsets if onset <= day), default=None)


def _marker_values(
    visits: dict[date, Findings], onsets: list[date]
) -> tuple[dict[date, float], str | None]:
    """Return the marker at the latest visit and those comparable with it, and a note on that."""
    today = max(visits)
    layer = visits[today].marker.structure
    if why := visits[today].why_not_comparable():
        return {}, f"{layer} is not compared: {why}."
    values = {day: um for day, each in visits.items() if (um := each.comparable_um()) is not None}
    if start := baseline_start(today, onsets):
        return {day: um for day, um in values.items() if day >= start}, (
            f"After optic neuritis on {start - _NEURITIS_DELAY}, {layer}'s baseline is the first "
            f"visit from {start}."
        )
    part = "circle" if visits[today].ring else "annulus"
    no_prior = (
        f"{layer} is not compared: each earlier scan had fluid, or lacked part of the {part}."
    )
    return values, no_prior if len(values) == 1 else None


def _difference(since: date, um: float, marker: Marker) -> Difference:
    um = _round(um)
    if abs(um) <= marker.retest_um:
        return Difference(since=since, um=um, size=ChangeSize.WITHIN_NOISE)
    size = ChangeSize.BORDERLINE if abs(um) < marker.clear_um else ChangeSize.BEYOND_NOISE
    return Difference(since=since, um=um, size=size)


def _slope(values: dict[date, float], marker: Marker) -> Slope | None:
    """Fit a line over time. Return None if the visits are too few or span too little."""
    if len(values) < _MIN_VISITS or max(values) - min(values) < _MIN_SPAN:
        return None
    years = np.array([day.toordinal() for day in values]) / 365.25
    (slope, _), covariance = np.polyfit(years - years.mean(), list(values.values()), 1, cov=True)
    # A few points can lie on a line by luck, so retest noise sets a floor on the interval's width.
    floor = marker.retest_um / 2**0.5 / np.linalg.norm(years - years.mean())
    half = float(
        np.fmax(floor, scipy.special.stdtrit(len(values) - 2, 0.975) * covariance[0, 0] ** 0.5)
    )
    interval = _round(slope - half), _round(slope + half)
    return Slope(um_per_year=_round(slope), interval=interval, visits=len(values))


def _round(value: float) -> float:
    return round(float(value), 1) + 0.0  # no -0.0
