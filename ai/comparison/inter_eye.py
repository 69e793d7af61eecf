"""The difference in GCIPL between a person's eyes (Saidha et al., Lancet Neurol 24:880, 2025)."""

from enum import StrEnum

from pydantic import BaseModel, FiniteFloat

from ai.core.anatomy import Eye
from ai.core.change import RETEST_UM
from ai.core.findings import NOTICE, Findings, joint_notice

THRESHOLD_UM = 4.0
CAVEAT = (
    f"A difference of {THRESHOLD_UM:g} um or more supports optic nerve injury when scan quality is "
    "adequate and there is no better explanation (2024 McDonald criteria). That threshold was set "
    "with other software, whose agreement with ours has not been shown. Glaucoma, retinal disease "
    "and unequal myopia can cause a difference too. Equal damage to both eyes shows none, and soon "
    "after optic neuritis the loss may not show yet. The history is not taken into account."
)


class Verdict(StrEnum):
    """How the inter-eye difference compares with `THRESHOLD_UM`, allowing for retest noise."""

    ABOVE = "above_threshold"
    BORDERLINE = "borderline"
    BELOW = "below_threshold"
    NOT_ASSESSABLE = "not_assessable"


class InterEyeDiff(BaseModel, frozen=True):
    """The inter-eye difference in the GCIPL annulus. If not assessable, it holds no numbers."""

    verdict: Verdict = Verdict.NOT_ASSESSABLE
    text: str
    right_um: FiniteFloat | None = None
    left_um: FiniteFloat | None = None
    difference_um: FiniteFloat | None = None  # never negative
    difference_percent: FiniteFloat | None = None  # of the thicker eye
    thinner_eye: Eye | None = None
    cautions: list[str] = []
    notice: str = NOTICE


def compare_eyes(right: Findings, left: Findings) -> InterEyeDiff:
    """Compare the GCIPL annulus of a person's two eyes. Both scans must have passed quality."""
    right_um, left_um = right.comparable_gcipl(), left.comparable_gcipl()
    notice = joint_notice([right, left])
    if right_um is None or left_um is None:
        reasons = [
            f"In the {side} eye, {why}."
            for side, each in (("right", right), ("left", left))
            if (why := each.why_not_comparable())
        ]
        return InterEyeDiff(text=" ".join(["Not assessable.", *reasons]), notice=notice)
    difference = round(abs(right_um - left_um), 1)
    percent = round(100 * difference / max(right_um, left_um), 1)
    thinner = None if not difference else Eye.RIGHT if right_um < left_um else Eye.LEFT
    verdict, meaning = _verdict(difference)
    summary = (
        f"GCIPL is {difference:.1f} um ({percent:.1f}%) thinner in the {thinner.name.lower()} eye."
        if thinner
        else "GCIPL is equally thick in both eyes."
    )
    return InterEyeDiff(
        verdict=verdict,
        text=f"{summary} {meaning}",
        right_um=right_um,
        left_um=left_um,
        difference_um=difference,
        difference_percent=percent,
        thinner_eye=thinner,
        cautions=[CAVEAT, *dict.fromkeys([*_cautions(right, "Right"), *_cautions(left, "Left")])],
        notice=notice,
    )


def _cautions(eye: Findings, side: str) -> list[str]:
    """Return an eye's cautions. Those of a reviewed eye name it, as they say what was edited."""
    return [f"{side} eye: {each}" for each in eye.cautions] if eye.review else eye.cautions


def _verdict(difference_um: float) -> tuple[Verdict, str]:
    threshold = f"the threshold of {THRESHOLD_UM:g} um"
    if round(abs(difference_um - THRESHOLD_UM), 1) < RETEST_UM:
        return Verdict.BORDERLINE, (
            f"That is borderline: within retest noise ({RETEST_UM} um) of {threshold}."
        )
    if difference_um > THRESHOLD_UM:
        return Verdict.ABOVE, f"That is above {threshold}."
    return Verdict.BELOW, f"That is below {threshold}."
