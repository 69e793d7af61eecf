"""Read, analyse and report on one scan file. The service and `analyze` both call `process`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ai.analyses.analyzer import Analysis, Analyzer
from ai.analyses.stored_cube import StoredCube
from ai.core.codes import Caution, CautionCode, Reason
from ai.core.findings import Findings, Outcome
from ai.core.makes import device_cautions
from ai.models.cards import SegmenterCard
from ai.quality.ascans import check_bscans
from ai.segmentation.segmenter import Segmenter
from dicom_io.core.errors import NotAnalyzableError, ReadError
from dicom_io.reading.acquisition import Acquisition, read_acquisition
from dicom_io.reading.demographics import NO_CORRECTION, HeaderCorrection
from dicom_io.reading.files import read_header
from dicom_io.reading.header import pixel_spacing, stated_eyes, text
from dicom_io.reading.pixels import read_frames
from dicom_io.reading.scan import SourceScan, read_scan, read_tomogram_header
from dicom_io.reading.study import Study
from dicom_io.seg.building import build_seg
from dicom_io.writing.attributes import mark_as_replacement
from dicom_io.writing.secondary_capture import build_capture
from dicom_io.writing.signing import mark_as_reviewed
from dicom_io.writing.sr import build_sr, build_withdrawal
from worker.core.enums import IdentityDoubt, ObjectKind, ReviewPolicy
from worker.core.provenance import ScanMetadata
from worker.pipeline.history import History, Matches, MeasuredScan
from worker.pipeline.identity_cautions import identity_cautions
from worker.pipeline.matching import VesselMatcher
from worker.pipeline.reviewing import StandingReview, analyze_as_reviewed, must_hold, origin_of
from worker.pipeline.visit_reports import build_report
from worker.rendering.pictures import Pictures
from worker.rendering.secondary_capture import render_frames


@dataclass(frozen=True)
class PriorResults:
    """Earlier results of the same scan that a PACS may hold, and that new ones replace."""

    were_rejected: bool
    reports: Sequence[Dataset] = ()
    count: int = 1

    @property
    def caution(self) -> Caution:
        """The caution that tells a reader of the new report about the earlier results."""
        if self.were_rejected:
            text = "Disregard the earlier results for this scan, and remove them from the PACS."
            return Caution(CautionCode.EARLIER_REJECTED, text)
        text = "This scan was analysed before. These results replace the earlier ones."
        return Caution(CautionCode.REPLACES_EARLIER, text)


@dataclass(frozen=True)
class ProcessedScan:
    """What `process` made of one file: its findings, and the DICOM objects to send."""

    findings: Findings
    objects: dict[ObjectKind, Dataset] = field(default_factory=dict)  # by kind, in sending order
    # The next three are set only if the scan passed quality.
    measured: MeasuredScan | None = None
    header: Dataset | None = None
    fellow: MeasuredScan | None = None  # the fellow eye, if the PDF shows it
    particulars: ScanMetadata | None = None
    thresholds: dict[str, float | None] = field(default_factory=dict)
    matches: Matches = field(default_factory=dict)  # of its vessels with other scans'
    version: int = 1  # of its objects; above 1, they replace earlier ones
    is_held: bool = False
    segmentation: StoredCube | None = None  # the model's, for a reviewer to edit
    automatic: Findings | None = None  # without the reviewer's edits, if there are any


def process(
    path: Path,
    analyzer: Analyzer,
    history: Callable[[Acquisition], History[MeasuredScan]] = lambda _: History(),
    *,
    report_ms: bool,
    sender: str = "",
    study: Study = (),
    capture: bool = False,
    earlier: PriorResults | None = None,
    correction: HeaderCorrection = NO_CORRECTION,
    doubt: IdentityDoubt | None = None,
    review: StandingReview | None = None,
    policy: ReviewPolicy = ReviewPolicy.NONE,
    align: Callable[[MeasuredScan], None] = lambda _: None,
) -> ProcessedScan:
    """Analyse one file and build its SEG, SR and PDF, and a Secondary Capture if `capture`.

    A fault in the object itself is returned as findings. An exception may be worth a retry.
    `align` measures the eye's earlier visits about the same spot as this scan, if they are not.
    """
    try:
        scan = read_scan(path, study, correction)
    except ReadError as error:
        return _unmeasured(path, read_error_findings(error), earlier, correction)
    acquisition = read_acquisition(scan.header, scan.volume.raster, sender)
    matcher = VesselMatcher(acquisition, analyzer.models.segmenter_sha256)
    place_grid = partial(matcher.match, history(acquisition))
    analysis, carried = analyze_as_reviewed(scan, analyzer, place_grid, review)
    if (findings := analysis.findings).models is None:
        return _unmeasured(path, findings, earlier, correction)
    replacing = [earlier.caution] if earlier else []
    findings = findings.with_cautions(replacing + identity_cautions(doubt, correction))
    replaces = earlier.reports if earlier else ()
    if analysis.retina is None:
        report = build_sr(scan.header, findings, None, report_ms=False, replaces=replaces)
        processed = ProcessedScan(findings, {ObjectKind.SR: mark_as_reviewed(report, [findings])})
    else:
        pattern = analysis.pattern.to_bytes() if analysis.pattern else None
        align(new := MeasuredScan(acquisition, findings, pattern=pattern))
        past = history(acquisition)  # again, since other scans may have finished meanwhile
        if analysis.pattern:
            matcher.match(past, analysis.pattern)
        past = past.with_matches(matcher.matches)
        findings = past.follow_up(new)
        new = replace(new, findings=findings, is_held=must_hold(findings, policy))
        processed = _report(scan, analysis, new, past, analyzer, report_ms, capture, replaces)
    origin = origin_of(scan, analyzer.models.segmenter_sha256)
    return _versioned(
        replace(
            processed,
            is_held=must_hold(findings, policy),
            segmentation=StoredCube(analysis.cube, origin) if analysis.cube else None,
            automatic=analysis.automatic,
            particulars=_scan_metadata(scan, analysis, acquisition, carried),
            thresholds=analysis.thresholds,
            matches=matcher.matches,
        ),
        earlier,
    )


def _report(
    scan: SourceScan,
    analysis: Analysis,
    new: MeasuredScan,
    past: History[MeasuredScan],
    analyzer: Analyzer,
    report_ms: bool,
    capture: bool,
    replaces: Sequence[Dataset],
) -> ProcessedScan:
    """Build the objects of a scan that passed quality."""
    findings, retina, eye = new.findings, analysis.retina, scan.volume.eye
    assert retina is not None
    labels = retina.labels()
    pictures = Pictures.of(scan, retina, labels, analysis.thinning, is_wet=findings.wet).to_npz()
    measured = replace(new, pictures=pictures)
    fellow, labels = past.fellow_of(measured), scan.placement.to_source(labels)
    seg = build_seg(
        scan.header, labels, eye, new.segmenter, findings.cautions, analyzer.architecture
    )
    objects = {
        ObjectKind.SEG: seg,
        ObjectKind.SR: build_sr(scan.header, findings, seg, report_ms=report_ms, replaces=replaces),
        ObjectKind.PDF: build_report(measured, fellow, scan.header, report_ms=report_ms),
    }
    if capture:
        measured_rows = retina.segmentation.surfaces.transpose(1, 0, 2)[:, retina.readable.total]
        frames = render_frames(scan, labels, findings.cautions, measured_rows, findings.notice)
        objects[ObjectKind.SC] = build_capture(scan.header, frames, eye)
    for kind in objects.keys() - {ObjectKind.PDF}:  # which may show the fellow eye too
        mark_as_reviewed(objects[kind], [findings])
    return ProcessedScan(findings, objects, measured, scan.header, fellow)


def _versioned(processed: ProcessedScan, earlier: PriorResults | None) -> ProcessedScan:
    """Mark the objects as replacements, if a PACS may hold earlier ones."""
    version = earlier.count + 1 if earlier else 1
    for each in processed.objects.values():
        mark_as_replacement(each, version)
    return replace(processed, version=version)


def _scan_metadata(
    scan: SourceScan,
    analysis: Analysis,
    acquisition: Acquisition,
    carried: tuple[float, float] | None,
) -> ScanMetadata:
    placement, signal_db, frame, column = scan.placement, None, None, None
    if retina := analysis.retina:
        signal_db = retina.signal_db()
        frame, x = int(placement.order[round(retina.frame.bscan)]) + 1, round(retina.frame.column)
        column = scan.header.Columns - x if placement.mirrored else x + 1
    return ScanMetadata(
        acquisition=acquisition,
        device_software=text(scan.header, "SoftwareVersions")[:256],
        mirrored=placement.mirrored,
        signal_db=signal_db,
        fovea_frame=frame,
        fovea_column=column,
        grid_center=carried,
    )


def read_error_findings(error: ReadError) -> Findings:
    """Turn a read error into findings: skipped if the object is not one to analyse, else failed."""
    outcome = Outcome.SKIPPED if isinstance(error, NotAnalyzableError) else Outcome.FAILED
    return Findings.unmeasured(outcome, Reason(error.code, str(error)))


def _unmeasured(
    path: Path, findings: Findings, earlier: PriorResults | None, correction: HeaderCorrection
) -> ProcessedScan:
    """Return findings without measurements, and an SR that withdraws any earlier results."""
    if not earlier:
        return ProcessedScan(findings)
    reason = f"{findings.reason} {earlier.caution.text}"
    correction.apply(header := read_header(path))
    objects = {ObjectKind.SR: build_withdrawal(header, reason)}
    return _versioned(
        ProcessedScan(findings.model_copy(update={"reason": reason}), objects), earlier
    )


def segment_only(path: Path, segmenter: Segmenter, card: SegmenterCard) -> Dataset:
    """Build a SEG for any B-scans. It measures nothing, so it needs no eye or scan direction."""
    header = read_tomogram_header(path)
    spacing, frames = pixel_spacing(header), read_frames(path, header)
    # A disc scan holds lines and circles in one object, each with a spacing of its own.
    spacings = np.unique(spacing, axis=0)
    groups = [(spacing == mm).all(1) for mm in spacings]
    labels, stacks = np.zeros(frames.shape, np.uint8), [frames[same] for same in groups]
    del frames  # each copy is freed once it has been used, as a cube can take 512 MB
    for mm, same in zip(spacings, groups, strict=True):
        segmentation = segmenter.segment(stacks[0], *mm)
        readable = check_bscans(stacks.pop(0), segmentation, segmenter, *mm)
        labels[same] = segmentation.labels(readable)
    eyes = stated_eyes(header)
    cautions = device_cautions(text(header, "Manufacturer"), card.validated_makes)
    eye, texts = eyes.pop() if len(eyes) == 1 else None, [each.text for each in cautions]
    return build_seg(header, labels, eye, card.sha256, texts, card.design.architecture)
