"""A difference in GCIPL, beside what a repeated scan would show anyway."""

from datetime import date
from enum import StrEnum

from pydantic import BaseModel, FiniteFloat

# Of the annulus mean: 95% of same-session retests in 959 eyes (doi:10.1177/20552173251340957).
RETEST_UM = 1.3


# Noise between visits is greater than within one, and has not been measured for this segmenter.
CLEAR_UM = 4.0


class Size(StrEnum):
    WITHIN_NOISE = "within_noise"
    BORDERLINE = "borderline"
    BEYOND_NOISE = "beyond_noise"


class Difference(BaseModel, frozen=True):
    since: date
    um: FiniteFloat  # negative where it is thinner now
    size: Size


class Slope(BaseModel, frozen=True):
    um_per_year: FiniteFloat
    interval: tuple[FiniteFloat, FiniteFloat]  # 95%
    visits: int


class Visit(BaseModel, frozen=True):
    day: date
    center_um: FiniteFloat | None
    gcipl_um: FiniteFloat | None  # None where today's may not be compared with it


class Change(BaseModel, frozen=True):
    last_visit: date
    center_um: FiniteFloat | None  # total thickness and fluid, since the last visit
    fluid_nl: dict[str, FiniteFloat]  # without a fluid that was withheld at either visit
    gcipl: list[Difference] = []  # the annulus: since its last value, then since its baseline
    noise_um: float = RETEST_UM
    slope: Slope | None = None
    reason: str | None = None  # for which GCIPL is not followed, or its baseline is a late one
    visits: list[Visit] = []  # oldest first, today's included

    def text(self) -> str:
        return " ".join(self.sentences())

    def sentences(self) -> list[str]:
        center = [] if self.center_um is None else [f"central subfield {self.center_um:+.1f} um"]
        fluid = [f"{name} {nl:+.1f} nL" for name, nl in self.fluid_nl.items()]
        changes = ", ".join(center + fluid) or "no thickness or fluid to compare"
        parts = [f"Since {self.last_visit}: {changes}."]
        if self.gcipl:
            each = (
                f"{d.um:+.1f} um since {d.since} ({d.size.replace('_', ' ')})" for d in self.gcipl
            )
            parts.append(f"GCIPL annulus {'; '.join(each)}.")
            parts.append(
                f"Retest noise is {self.noise_um} um either way, and a change under {CLEAR_UM:g} "
                "um between visits may still be noise."
            )
        if self.slope:
            low, high = self.slope.interval
            parts.append(
                f"Over {self.slope.visits} visits, {self.slope.um_per_year:+.1f} um a year "
                f"(95% interval {low:+.1f} to {high:+.1f})."
            )
        if self.gcipl and not self.reason:
            parts.append("No optic neuritis is on record, which would restart the baseline.")
        return [*parts, self.reason] if self.reason else parts
