"""Analyse a macular cube or a ring: segment it, check it, measure it, and score a cube for MS."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ai.analyses.measuring import Measured, failed_quality, measure
from ai.analyses.ms_score import score_eye
from ai.analyses.ring import segment_rings
from ai.comparison.same_eye import VesselPattern
from ai.core.codes import Caution, CautionCode, QualityCode, Reason, ReasonCode
from ai.core.edits import NO_EDITS, Edits
from ai.core.errors import DiscScanError, PoorScanError
from ai.core.findings import WET_NL, Findings, MsFinding, Outcome, Provenance
from ai.core.makes import device_cautions
from ai.core.markers import GCIPL_ANNULUS, GLOBAL_PRNFL, Marker
from ai.core.norms import DeviationMap
from ai.core.shipped import SEGMENTER_DIR
from ai.core.volume import Volume
from ai.fshape.eye_maps import NotAssessableError, check_dry
from ai.inference.runtime import Runtime
from ai.measure.maps import FovealFrame, ThinningMap
from ai.measure.retina import Retina
from ai.measure.ring import SegmentedCircle
from ai.measure.vessels import extract_pattern
from ai.measure.zones import MIN_COVERAGE
from ai.models.classifier_folder import load_classifier
from ai.models.reference_folder import load_references
from ai.models.segmenter_folder import load_segmenter
from ai.quality.ascans import MIN_SIGNAL_DB
from ai.quality.cube import SegmentedCube
from ai.quality.placement import MAX_TILT_DEG
from ai.quality.ring_checks import MAX_RING_TILT_DEG
from ai.quality.scan_checks import find_retina, header_problems, segment_cube
from ai.segmentation.segmenter import Segmenter

_MIN_CUBE_BSCANS = 19  # the fewest of any device's cube; fewer are a strip or line scans

# Given a scan's vessel pattern, the (B-scan, column) for its grid; None for the scan's own fovea.
PlaceGrid = Callable[[VesselPattern], tuple[float, float] | None]


def _marker_thresholds(marker: Marker) -> dict[str, float | None]:
    return {
        "inter_eye_um": marker.threshold_um,
        "retest_um": marker.retest_um,
        "clear_change_um": marker.clear_um,
    }


_RING_THRESHOLDS = _marker_thresholds(GLOBAL_PRNFL) | {
    "least_signal_db": MIN_SIGNAL_DB,
    "most_tilt_deg": MAX_RING_TILT_DEG,
}


@dataclass(frozen=True)
class Analysis:
    """A scan's findings, with the segmentation, thinning map and thresholds behind them.

    `retina` and `pattern` are set only for a cube that passed quality, `circles` only for such a
    ring, and `thinning` only with an MS score. `cube` is the model's own segmentation, and
    `automatic` its findings if edits have changed them.
    """

    findings: Findings
    retina: Retina | None = None
    thinning: ThinningMap | None = None
    thresholds: dict[str, float | None] = field(default_factory=dict)
    pattern: VesselPattern | None = None
    cube: SegmentedCube | None = None
    automatic: Findings | None = None
    circles: list[SegmentedCircle] = field(default_factory=list)
    deviation: DeviationMap | None = None  # only for a cube that the site's reference ranks


class Analyzer:
    """Loads the models and the references once, and analyses volumes with them."""

    def __init__(
        self,
        segmenter_folder: Path,
        classifier_folder: Path,
        runtime: Runtime | None = None,
        reference_folder: Path | None = None,
    ) -> None:
        self._references = load_references(reference_folder)
        self._segmenter, card = load_segmenter(segmenter_folder, runtime)
        self._ms_segmenter, self._validated_makes = self._segmenter, card.validated_makes
        self._classifier, self._card = load_classifier(classifier_folder)
        if self._card.segmenter_sha256 != card.sha256:
            bundled = classifier_folder / SEGMENTER_DIR
            self._ms_segmenter, _ = load_segmenter(bundled, runtime)
        self.architecture = card.design.architecture
        runtimes = (each.runtime for each in (self._segmenter, self._ms_segmenter))
        self.models = Provenance(
            segmenter_sha256=card.sha256,
            classifier_sha256=self._card.sha256,
            runtime=" + ".join(dict.fromkeys(runtimes)),
        )
        # The thresholds that reports mention. The software version identifies the rest.
        self._thresholds = {
            "least_signal_db": MIN_SIGNAL_DB,
            "most_tilt_deg": MAX_TILT_DEG,
            "least_coverage": MIN_COVERAGE,
            "wet_nl": WET_NL,
            **_marker_thresholds(GCIPL_ANNULUS),
            "ms_present_above": self._card.accuracy.present_above,
            "ms_not_found_below": self._card.accuracy.not_found_below,
        }

    @property
    def segmenter(self) -> Segmenter:
        return self._segmenter

    def analyze(
        self,
        volume: Volume,
        place_grid: PlaceGrid | None = None,
        edits: Edits = NO_EDITS,
        cube: SegmentedCube | None = None,
    ) -> Analysis:
        """Analyse a volume. For a skipped or poor scan, the findings give the reason instead.

        `place_grid` is called once, if the B-scans are readable. A centre that it returns replaces
        the scan's own fovea, even if there is none. `edits` are in the volume's own orientation,
        and `cube` is what this segmenter has made of the volume before.
        """
        if volume.circles:
            return self._analyze_rings(volume, edits, cube)
        if reason := volume.why_not_a_cube():
            return self._skip_unless_misscaled(volume, reason)
        try:
            cube = cube or segment_cube(volume, self._segmenter)
            pattern = extract_pattern(volume, cube.segmentation, cube.readable, cube.likely_fovea)
            carried = place_grid(pattern) if place_grid else None
            measured = measure(cube, carried, edits)
        except DiscScanError as error:
            reason = Reason(ReasonCode.OPTIC_DISC, str(error))
            return Analysis(Findings.unmeasured(Outcome.SKIPPED, reason, volume.eye))
        except PoorScanError as error:
            return self._analysis(failed_quality(volume.eye, *error.problems))
        analysis = replace(self._analysis(measured.findings), cube=cube)
        if edits != NO_EDITS:
            with suppress(DiscScanError):
                analysis = replace(analysis, automatic=measure(cube, carried).findings)
        if not (retina := measured.retina):
            return analysis
        ms, thinning = self._assess_ms(volume, retina, cube.pit, measured, edits)
        by = self.models.segmenter_sha256
        norms, deviation = self._references.rank_cube(analysis.findings, retina, volume, by)
        analysis = replace(analysis, deviation=deviation)
        findings = analysis.findings.model_copy(update={"ms": ms, "norms": norms}).with_cautions(
            _source_cautions(volume, self._validated_makes), last=True
        )
        pattern = replace(pattern, center=retina.frame.center)
        return replace(
            analysis, findings=findings, retina=retina, thinning=thinning, pattern=pattern
        )

    def _analyze_rings(self, volume: Volume, edits: Edits, cube: SegmentedCube | None) -> Analysis:
        try:
            cube = cube or segment_rings(volume, self._segmenter)
        except PoorScanError as error:
            ring = volume.circles[0].ring
            return self._analysis(failed_quality(volume.eye, *error.problems, ring=ring))
        measured = measure(cube, None, edits)
        findings, automatic = (
            measured.findings,
            measure(cube, None).findings if edits != NO_EDITS else None,
        )
        if measured.circles:
            cautions = _source_cautions(volume, self._validated_makes)
            norms = self._references.rank_ring(findings, volume, self.models.segmenter_sha256)
            findings = findings.model_copy(update={"norms": norms})
            findings = findings.with_cautions(cautions, last=True)
        analysis = self._analysis(findings)
        return replace(analysis, cube=cube, automatic=automatic, circles=measured.circles)

    def _analysis(self, findings: Findings) -> Analysis:
        findings = findings.model_copy(update={"models": self.models})
        return Analysis(
            findings, thresholds=_RING_THRESHOLDS if findings.ring else self._thresholds
        )

    def _skip_unless_misscaled(self, volume: Volume, reason: Reason) -> Analysis:
        """Skip a scan that is too small or too sparse, unless a wrong spacing only makes it so."""
        if len(volume.bscans) >= _MIN_CUBE_BSCANS:
            with suppress(PoorScanError):
                cube = segment_cube(volume, self._segmenter)
                problems = [] if cube.weak_signal else header_problems(cube)
                if any(each.code == QualityCode.WRONG_SCALE for each in problems):
                    return self._analysis(failed_quality(volume.eye, *problems))
        return Analysis(Findings.unmeasured(Outcome.SKIPPED, reason, volume.eye))

    def _assess_ms(
        self,
        volume: Volume,
        retina: Retina,
        pit: FovealFrame | None,
        measured: Measured,
        edits: Edits,
    ) -> tuple[MsFinding, ThinningMap | None]:
        """Score the eye for MS, or return a finding that says why it is not assessable."""
        try:
            if measured.accepted:
                raise NotAssessableError("The model's cohort has no scan that failed a check.")
            # Use the classifier's own segmenter: two can differ by more than MS thins the layer.
            if self._ms_segmenter is not self._segmenter:
                if edits.change_labels:
                    raise NotAssessableError(
                        "The model has its own segmenter, which takes no edits."
                    )
                check_dry(retina)  # score_eye will not see this segmentation, the reported one
                # It also finds its own fovea, as in its fitting, unless the grid was put elsewhere.
                center = None if retina.frame == pit else retina.frame.center
                retina = find_retina(volume, self._ms_segmenter, center)
            return score_eye(
                retina, volume.manufacturer, self._classifier, self._card, age=volume.age
            )
        except (NotAssessableError, PoorScanError) as reason:
            return MsFinding(reason=str(reason), layer=self._classifier.layer), None


def _source_cautions(volume: Volume, validated_makes: list[str]) -> list[Caution]:
    cautions = device_cautions(volume.manufacturer, validated_makes)
    if not (volume.raster.knows_up or volume.circles):
        text = "The scan does not say which end is superior, so those zones are withheld."
        cautions.append(Caution(CautionCode.DIRECTION_UNKNOWN, text))
    if volume.lossy:
        text = "The scan has been through lossy compression."
        cautions.append(Caution(CautionCode.LOSSY_COMPRESSION, text))
    return cautions
