"""A volume in, findings out."""

from dataclasses import dataclass, field
from pathlib import Path

from ai.analyses.ms_score import score_eye
from ai.comparison.inter_eye import THRESHOLD_UM
from ai.core.change import CLEAR_UM, RETEST_UM
from ai.core.codes import Caution, CautionCode, Reason, ReasonCode
from ai.core.errors import DiscScanError, PoorScanError
from ai.core.findings import WET_NL, Findings, MsFinding, Outcome, Provenance, Quality
from ai.core.makes import device_cautions
from ai.core.volume import Volume
from ai.fshape.eye_maps import NotAssessableError, check_dry
from ai.inference.runtime import Runtime
from ai.measure.fluid import (
    fluid_in_circles,
    fluid_volumes,
    is_wet_where_unread,
    share_unread,
    share_without_layers,
)
from ai.measure.maps import Thinning
from ai.measure.retina import Retina
from ai.measure.thickness import zone_thickness, zone_volumes
from ai.measure.zones import LEAST_COVERAGE
from ai.models.cards import SEGMENTER_INSIDE
from ai.models.classifier_folder import load_classifier
from ai.models.segmenter_folder import load_segmenter
from ai.quality.ascans import LEAST_SIGNAL_DB
from ai.quality.placement import MOST_TILT_DEG
from ai.quality.scan_checks import find_retina

_NOTABLY_UNREAD = 0.01


@dataclass(frozen=True)
class Analysis:
    findings: Findings
    retina: Retina | None = None  # of a scan that passed quality
    thinning: Thinning | None = None  # of one that was scored
    thresholds: dict[str, float | None] = field(default_factory=dict)


class Analyzer:
    def __init__(
        self, segmenter_folder: Path, classifier_folder: Path, runtime: Runtime | None = None
    ) -> None:
        self._segmenter, card = load_segmenter(segmenter_folder, runtime)
        self._classifiers_segmenter, self._validated_makes = self._segmenter, card.validated_makes
        self._classifier, self._card = load_classifier(classifier_folder)
        if self._card.segmenter_sha256 != card.sha256:
            inside = classifier_folder / SEGMENTER_INSIDE
            self._classifiers_segmenter, _ = load_segmenter(inside, runtime)
        self.architecture = card.design.architecture
        runtimes = (each.runtime for each in (self._segmenter, self._classifiers_segmenter))
        self.models = Provenance(
            segmenter_sha256=card.sha256,
            classifier_sha256=self._card.sha256,
            runtime=" + ".join(dict.fromkeys(runtimes)),
        )
        # Those that a reader meets in a report. The rest go with the software's version.
        self._thresholds = {
            "least_signal_db": LEAST_SIGNAL_DB,
            "most_tilt_deg": MOST_TILT_DEG,
            "least_coverage": LEAST_COVERAGE,
            "wet_nl": WET_NL,
            "inter_eye_um": THRESHOLD_UM,
            "retest_um": RETEST_UM,
            "clear_change_um": CLEAR_UM,
            "ms_present_above": self._card.accuracy.present_above,
            "ms_not_found_below": self._card.accuracy.not_found_below,
        }

    def analyze(self, volume: Volume) -> Analysis:
        if reason := volume.why_not_a_cube():
            return Analysis(Findings.unmeasured(Outcome.SKIPPED, reason, volume.eye))
        try:
            retina = find_retina(volume, self._segmenter)
        except DiscScanError as error:
            reason = Reason(ReasonCode.OPTIC_DISC, str(error))
            return Analysis(Findings.unmeasured(Outcome.SKIPPED, reason, volume.eye))
        except PoorScanError as error:
            codes, sentences = zip(*error.problems, strict=True)
            return Analysis(
                Findings(
                    outcome=Outcome.ANALYZED,
                    reason=f"The scan failed quality. {error}",
                    reason_code=ReasonCode.POOR_QUALITY,
                    eye=volume.eye,
                    quality=Quality(problems=list(sentences), codes=list(codes)),
                    ms=MsFinding(reason="The scan failed quality."),
                    models=self.models,
                ),
                thresholds=self._thresholds,
            )
        ms, thinning = self._assess_ms(volume, retina)
        findings = Findings(
            outcome=Outcome.ANALYZED,
            eye=volume.eye,
            quality=Quality(passed=True),
            thickness_um=zone_thickness(retina),
            volume_mm3=zone_volumes(retina),
            fluid_nl=fluid_volumes(retina),
            fluid_zones_nl=fluid_in_circles(retina),
            ms=ms,
            models=self.models,
        ).with_cautions(_cautions(volume, retina, self._validated_makes))
        return Analysis(findings, retina, thinning, self._thresholds)

    def _assess_ms(self, volume: Volume, retina: Retina) -> tuple[MsFinding, Thinning | None]:
        try:
            # Two segmenters can differ by more than MS thins the layer.
            if self._classifiers_segmenter is not self._segmenter:
                check_dry(retina)  # the one reported; scoring checks only the one that it is given
                retina = find_retina(volume, self._classifiers_segmenter)
            return score_eye(retina, volume.manufacturer, self._classifier, self._card)
        except (NotAssessableError, PoorScanError) as reason:
            return MsFinding(reason=str(reason), layer=self._classifier.layer), None


def _cautions(volume: Volume, retina: Retina, validated_makes: list[str]) -> list[Caution]:
    cautions = []
    if is_wet_where_unread(retina):
        text = "There may be fluid where the scan is unreadable; the volumes leave it out."
        cautions.append(Caution(CautionCode.MAY_BE_WET, text))
    if (unread := share_unread(retina)) >= _NOTABLY_UNREAD:
        cautions.append(
            Caution(
                CautionCode.PARTLY_UNREADABLE,
                f"The volumes leave out {unread:.0%} of the central 5 mm, which is unreadable.",
            )
        )
    if withheld := [name for name, nl in fluid_volumes(retina).items() if nl is None]:
        cautions.append(
            Caution(
                CautionCode.FLUID_WITHHELD,
                f"No volume is given for {' or '.join(withheld)}: the model found "
                "next to none, but "
                "cannot rule it out. Look at the B-scans.",
            )
        )
    if (unsure := share_without_layers(retina)) >= _NOTABLY_UNREAD:
        cautions.append(
            Caution(
                CautionCode.LAYERS_WITHHELD,
                f"In {unsure:.0%} of the central 5 mm, the layers could not be told apart. Total "
                "thickness and fluid are measured there.",
            )
        )
    if retina.signal_db() is None:
        cautions.append(
            Caution(
                CautionCode.SIGNAL_UNKNOWN,
                "The signal could not be judged, since the image shows no background noise.",
            )
        )
    cautions += device_cautions(volume.manufacturer, validated_makes)
    if not volume.raster.knows_up:
        cautions.append(
            Caution(
                CautionCode.DIRECTION_UNKNOWN,
                "The scan does not say which end is superior, so those zones are withheld.",
            )
        )
    if volume.lossy:
        cautions.append(
            Caution(CautionCode.LOSSY_COMPRESSION, "The scan has been through lossy compression.")
        )
    return cautions
