"""Work out one eye's change from its visits, which share a device, a protocol and a model."""

from datetime import date, timedelta

import numpy as np
from scipy import stats

from ai.core.change import CLEAR_UM, RETEST_UM, Change, Difference, Size, Slope, Visit
from ai.core.findings import TOTAL, Findings

_SETTLED = timedelta(days=90)  # after optic neuritis. Most of the loss comes in two months.
_LEAST_VISITS, _LEAST_SPAN = 3, timedelta(days=730)
_RETEST_SD_UM = RETEST_UM / 1.96 / 2**0.5


def follow(visits: dict[date, Findings], onsets: list[date]) -> Change | None:
    """The latest visit against the others. `onsets` are those of optic neuritis in this eye."""
    *earlier, today = sorted(visits)
    if not earlier:
        return None
    now, before = visits[today], visits[earlier[-1]]
    assert now.thickness_um and before.thickness_um and now.fluid_nl and before.fluid_nl  # noqa: PT018
    centers = now.thickness_um[TOTAL]["center"], before.thickness_um[TOTAL]["center"]
    values, reason = _gcipl_values(visits, onsets)
    days = sorted(values)[:-1]
    return Change(
        last_visit=earlier[-1],
        center_um=None
        if centers[0] is None or centers[1] is None
        else _tenths(centers[0] - centers[1]),
        fluid_nl={
            name: _tenths(nl - then)
            for name, nl in now.fluid_nl.items()
            if nl is not None and (then := before.fluid_nl[name]) is not None
        },
        gcipl=[
            _difference(day, values[today] - values[day])
            for day in dict.fromkeys(days[-1:] + days[:1])
        ],
        slope=_slope(values),
        reason=reason,
        visits=[
            Visit(day=day, center_um=um[TOTAL]["center"], gcipl_um=values.get(day))
            for day in sorted(visits)
            if (um := visits[day].thickness_um)
        ],
    )


def baseline_start(day: date, onsets: list[date]) -> date | None:
    """The first day whose GCIPL counts, after the last optic neuritis up to `day`, if any."""
    return max((onset + _SETTLED for onset in onsets if onset <= day), default=None)


def _gcipl_values(
    visits: dict[date, Findings], onsets: list[date]
) -> tuple[dict[date, float], str | None]:
    """Those that today's may be compared with, today's included; and why any are left out."""
    today = max(visits)
    if why := visits[today].why_not_comparable():
        return {}, f"GCIPL is not compared: {why}."
    values = {
        day: um for day, each in visits.items() if (um := each.comparable_gcipl()) is not None
    }
    if start := baseline_start(today, onsets):
        return {day: um for day, um in values.items() if day >= start}, (
            f"After optic neuritis on {start - _SETTLED}, GCIPL's baseline is the first visit from "
            f"{start}."
        )
    alone = "GCIPL is not compared: each earlier scan had fluid, or lacked part of the annulus."
    return values, alone if len(values) == 1 else None


def _difference(since: date, um: float) -> Difference:
    um = _tenths(um)
    if abs(um) <= RETEST_UM:
        return Difference(since=since, um=um, size=Size.WITHIN_NOISE)
    return Difference(
        since=since, um=um, size=Size.BORDERLINE if abs(um) < CLEAR_UM else Size.BEYOND_NOISE
    )


def _slope(values: dict[date, float]) -> Slope | None:
    if len(values) < _LEAST_VISITS or max(values) - min(values) < _LEAST_SPAN:
        return None
    years = np.array([day.toordinal() for day in values]) / 365.25
    line = stats.linregress(years, list(values.values()))
    # A few points can lie on a line by luck, so the interval is never under retest noise's own.
    least = 1.96 * _RETEST_SD_UM / np.linalg.norm(years - years.mean())
    half = float(np.fmax(least, stats.t.ppf(0.975, len(values) - 2) * line.stderr))
    interval = _tenths(line.slope - half), _tenths(line.slope + half)
    return Slope(um_per_year=_tenths(line.slope), interval=interval, visits=len(values))


def _tenths(value: float) -> float:
    return round(float(value), 1) + 0.0  # no -0.0
