"""What is said about one scan. Values are rounded here, once, so that every output agrees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, FiniteFloat

from ai.core.anatomy import Eye, Fluid, Layer
from ai.core.change import Change
from ai.core.codes import Caution, CautionCode, QualityCode, Reason, ReasonCode

NOTICE = "Automated and unreviewed. For research use; not a cleared medical device."
MS_CAVEAT = (
    "This is not a diagnosis or the probability of MS. Glaucoma, myopia and other optic "
    "neuropathies can look the same. A low score does not exclude MS."
)
WITHHELD_BECAUSE = "not wholly scanned, not readable, or of unknown direction"
TOTAL = "total"  # ILM to Bruch's membrane
WET_NL = 5.0  # of IRF and SRF together; a raised RPE alone is not wet

ByZone = dict[str, dict[str, FiniteFloat | None]]  # for each structure; None where withheld


def _irf_and_srf(nl: Mapping[str, float | None]) -> float:
    return (nl[Fluid.IRF] or 0) + (nl[Fluid.SRF] or 0)


def is_wet(nl: Mapping[str, float | None]) -> bool:
    return _irf_and_srf(nl) >= WET_NL


def is_wetness_unknown(nl: Mapping[str, float | None]) -> bool:
    """Whether an eye is not known to be wet, and its IRF or SRF is withheld."""
    return not is_wet(nl) and None in (nl[Fluid.IRF], nl[Fluid.SRF])


def in_words(zone: str) -> str:
    return zone.replace("_", " ").replace("mm", " mm")


def number(value: float | None, digits: int = 1, unit: str = "") -> str:
    return "n/a" if value is None else f"{value:.{digits}f} {unit}".strip()


class Outcome(StrEnum):
    ANALYZED = "analyzed"
    SKIPPED = "skipped"
    FAILED = "failed"


class MsOutcome(StrEnum):
    PATTERN_PRESENT = "pattern_present"
    PATTERN_NOT_FOUND = "pattern_not_found"
    INDETERMINATE = "indeterminate"
    NOT_ASSESSABLE = "not_assessable"

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")


class Quality(BaseModel, frozen=True):
    passed: bool = False
    problems: list[str] = []
    codes: list[QualityCode] = []  # one for each problem


class MsFinding(BaseModel, frozen=True):
    outcome: MsOutcome = MsOutcome.NOT_ASSESSABLE
    score: FiniteFloat | None = None  # above 0 is nearer the MS group
    reason: str | None = None
    accuracy: str | None = None  # of the model; present whenever the score is
    layer: Layer = Layer.GCIPL
    region: str | None = None  # that was scored


class Provenance(BaseModel, frozen=True):
    segmenter_sha256: str
    classifier_sha256: str
    runtime: str


class Quantity(StrEnum):
    THICKNESS = "thickness"
    VOLUME = "volume"
    MS_SCORE = "ms_score"


@dataclass(frozen=True)
class MeasuredValue:
    quantity: Quantity
    structure: str
    zone: str
    value: float
    unit: str


class Findings(BaseModel, frozen=True):
    outcome: Outcome
    reason: str | None = None
    reason_code: ReasonCode | None = None
    eye: Eye | None = None
    quality: Quality = Quality()
    thickness_um: ByZone | None = None
    volume_mm3: ByZone | None = None
    fluid_nl: dict[str, FiniteFloat | None] | None = None  # in the whole scan; None if withheld
    fluid_zones_nl: ByZone | None = None
    ms: MsFinding = MsFinding(reason="The scan was not analysed.")
    change: Change | None = None  # None without an earlier visit
    cautions: list[str] = []
    caution_codes: list[CautionCode] = []  # one for each caution
    models: Provenance | None = None
    notice: str = NOTICE

    @classmethod
    def unmeasured(cls, outcome: Outcome, reason: Reason, eye: Eye | None = None) -> Self:
        """The findings of a scan that was skipped or that failed."""
        return cls(outcome=outcome, reason=reason.text, reason_code=reason.code, eye=eye)

    def with_cautions(self, cautions: Sequence[Caution]) -> Self:
        """A copy, with these cautions ahead of its own."""
        texts = [each.text for each in cautions] + self.cautions
        codes = [each.code for each in cautions] + self.caution_codes
        return self.model_copy(update={"cautions": texts, "caution_codes": codes})

    @property
    def may_be_wet(self) -> bool:
        """Whether there may be fluid that the volumes leave out."""
        return CautionCode.MAY_BE_WET in self.caution_codes

    @property
    def wet(self) -> bool:
        return bool(self.fluid_nl and is_wet(self.fluid_nl))

    def wet_nl(self) -> float | None:
        """IRF and SRF together. None where that would pass for a dry eye, and is not known."""
        if not self.fluid_nl or is_wetness_unknown(self.fluid_nl):
            return None
        return round(_irf_and_srf(self.fluid_nl), 1)

    def comparable_gcipl(self) -> float | None:
        """The annulus mean, if it may stand against the other eye's or another visit's."""
        if self.why_not_comparable() or not self.thickness_um:
            return None
        return self.thickness_um[Layer.GCIPL]["annulus"]

    def why_not_comparable(self) -> str | None:
        if not (self.thickness_um and self.fluid_nl):
            return "nothing was measured"
        if self.wet:
            return "there is fluid in or under the retina, which distorts GCIPL"
        if self.may_be_wet:
            return "there may be fluid where the scan is unreadable"
        if self.thickness_um[Layer.GCIPL]["annulus"] is None:
            return "the GCIPL annulus is not wholly scanned and readable"
        return None

    def measurements(self) -> Iterator[MeasuredValue]:
        """Every number that was not withheld."""
        for quantity, structures, unit in (
            (Quantity.THICKNESS, self.thickness_um, "um"),
            (Quantity.VOLUME, self.volume_mm3, "mm3"),
            (Quantity.VOLUME, self.fluid_zones_nl, "nL"),
        ):
            for structure, zones in (structures or {}).items():
                for zone, value in zones.items():
                    if value is not None:
                        yield MeasuredValue(quantity, structure, zone, value, unit)
        for fluid, value in (self.fluid_nl or {}).items():
            if value is not None:
                yield MeasuredValue(Quantity.VOLUME, fluid, "scan", value, "nL")
        if self.ms.score is not None:
            yield MeasuredValue(Quantity.MS_SCORE, self.ms.layer, "region", self.ms.score, "1")
