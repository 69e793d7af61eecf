"""The types that hold one eye's change between visits, and their text for reports."""

from collections.abc import Sequence
from datetime import date
from enum import StrEnum

from pydantic import BaseModel, FiniteFloat

from ai.core.codes import VisitCode

# 95% of same-session retests of the GCIPL annulus mean differ by no more than this
# (959 eyes, doi:10.1177/20552173251340957).
RETEST_UM = 1.3
# A smaller change may be noise, which is greater between visits and unmeasured for this segmenter.
CLEAR_UM = 4.0
_MAX_LISTED_DAYS = 6
_OMITTED_BECAUSE = {
    VisitCode.OTHER_VESSELS: "the retinal vessels do not match, so it may be another eye",
    VisitCode.OTHER_DEVICE: "scanned on another device",
    VisitCode.OTHER_PROTOCOL: "scanned with another protocol",
    VisitCode.OTHER_SEGMENTER: "measured by another model, and not available to measure again",
    VisitCode.NOT_MEASURED: "failed quality",
    VisitCode.OTHER_GRID: "measured about another centre, and not available to measure again",
    VisitCode.AWAITS_REVIEW: "not yet signed",
}


class ChangeSize(StrEnum):
    """How a change in GCIPL compares with test-retest noise."""

    WITHIN_NOISE = "within_noise"
    BORDERLINE = "borderline"
    BEYOND_NOISE = "beyond_noise"


class Difference(BaseModel, frozen=True):
    """The change in the mean GCIPL thickness of the annulus since one earlier visit."""

    since: date
    um: FiniteFloat  # negative if GCIPL is thinner now
    size: ChangeSize


class Slope(BaseModel, frozen=True):
    """The linear trend of GCIPL thickness over an eye's comparable visits."""

    um_per_year: FiniteFloat
    interval: tuple[FiniteFloat, FiniteFloat]  # 95%
    visits: int


class Visit(BaseModel, frozen=True):
    """One visit's central subfield and GCIPL annulus thickness, as a point of the eye's trend."""

    day: date
    center_um: FiniteFloat | None
    gcipl_um: FiniteFloat | None  # None if it is not comparable with the latest visit's


class OmittedVisit(BaseModel, frozen=True):
    """An earlier visit of the eye that is not compared, and why."""

    day: date
    code: VisitCode


def describe_omitted(visits: Sequence[OmittedVisit]) -> list[str]:
    """List the visits that are not compared, in one sentence for each reason."""
    sentences = []
    for code, reason in _OMITTED_BECAUSE.items():
        if days := [str(each.day) for each in visits if each.code == code]:
            span = f"{len(days)} visits from {days[0]} to {days[-1]}"
            listed = span if len(days) > _MAX_LISTED_DAYS else ", ".join(days)
            sentences.append(f"Not compared with {listed}: {reason}.")
    return sentences


class Change(BaseModel, frozen=True):
    """How an eye's thickness and fluid at its latest visit differ from its earlier visits.

    `center_um` (total thickness) and `fluid_nl` are changes since the last visit; a fluid that was
    withheld at either visit is left out. `gcipl` holds the annulus's change since the last
    comparable visit, then since the baseline.
    """

    last_visit: date
    center_um: FiniteFloat | None
    fluid_nl: dict[str, FiniteFloat]
    gcipl: list[Difference] = []
    noise_um: float = RETEST_UM
    slope: Slope | None = None
    reason: str | None = None  # why GCIPL is not compared, or why its baseline was restarted
    visits: list[Visit] = []  # oldest first, the latest included

    def days(self) -> set[date]:
        """The day of each visit whose numbers the change draws on."""
        since = (each.since for each in self.gcipl)
        return {self.last_visit, *since, *(each.day for each in self.visits)}

    def text(self) -> str:
        return " ".join(self.sentences())

    def sentences(self) -> list[str]:
        """Describe the change for a report, with the noise that it must be read against."""
        center = [] if self.center_um is None else [f"central subfield {self.center_um:+.1f} um"]
        fluid = [f"{name} {nl:+.1f} nL" for name, nl in self.fluid_nl.items()]
        changes = ", ".join(center + fluid) or "no thickness or fluid to compare"
        parts = [f"Since {self.last_visit}: {changes}."]
        if self.gcipl:
            items = (
                f"{d.um:+.1f} um since {d.since} ({d.size.replace('_', ' ')})" for d in self.gcipl
            )
            parts.append(f"GCIPL annulus {'; '.join(items)}.")
            parts.append(
                f"Retest noise is {self.noise_um} um either way, and a change under "
                f"{CLEAR_UM:g} um between visits may still be noise."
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
