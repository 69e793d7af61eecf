"""What is said about one scan. Values are rounded here, once, so that every output agrees."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel, FiniteFloat

from ai.anatomy import Eye

NOTICE = "Automated and unreviewed. For research use; not a cleared medical device."
MS_CAVEAT = (
    "This is not a diagnosis or the probability of MS. Glaucoma, myopia and other optic "
    "neuropathies can look the same. A low score does not exclude MS."
)
WITHHELD_BECAUSE = "not wholly scanned, not readable, or of unknown direction"
TOTAL = "total"  # ILM to Bruch's membrane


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


class MsFinding(BaseModel, frozen=True):
    outcome: MsOutcome = MsOutcome.NOT_ASSESSABLE
    score: FiniteFloat | None = None  # above 0 is nearer the MS group
    reason: str | None = None
    accuracy: str | None = None  # of the model; present whenever the score is


class Provenance(BaseModel, frozen=True):
    segmenter_sha256: str
    classifier_sha256: str
    runtime: str


@dataclass(frozen=True)
class Measurement:
    quantity: str  # "thickness", "volume" or "ms_score"
    structure: str
    zone: str
    value: float
    unit: str


class Findings(BaseModel, frozen=True):
    outcome: Outcome
    reason: str | None = None
    eye: Eye | None = None
    quality: Quality = Quality()
    thickness_um: dict[str, dict[str, FiniteFloat | None]] | None = None
    fluid_nl: dict[str, FiniteFloat] | None = None
    ms: MsFinding = MsFinding(reason="The scan was not analysed.")
    cautions: list[str] = []
    models: Provenance | None = None
    notice: str = NOTICE

    def measurements(self) -> Iterator[Measurement]:
        """Every number that was not withheld."""
        for layer, zones in (self.thickness_um or {}).items():
            for zone, value in zones.items():
                if value is not None:
                    yield Measurement("thickness", layer, zone, value, "um")
        for fluid, value in (self.fluid_nl or {}).items():
            yield Measurement("volume", fluid, "scan", value, "nL")
        if self.ms.score is not None:
            yield Measurement("ms_score", "GCIPL", "region", self.ms.score, "1")
