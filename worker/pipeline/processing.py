"""Read, analyse and report on one scan file. The service and `analyze` both call `process`."""

from collections.abc import Callable, Collection, Sequence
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
from ai.core.volume import GeometrySignature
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
from dicom_io.writing.rejection import NOTICE_TITLE, build_notice
from dicom_io.writing.sr import build_withdrawal
from worker.core.enums import DEFAULT_KINDS, IdentityDoubt, ObjectKind, ReviewPolicy
from worker.core.provenance import ScanMetadata
from worker.pipeline.history import History, Matches, MeasuredScan
from worker.pipeline.identity_cautions import identity_cautions
from worker.pipeline.matching import VesselMatcher
from worker.pipeline.result_objects import ObjectBuilder
from worker.pipeline.reviewing import StandingReview, analyze_as_reviewed, must_hold, origin_of
from worker.pipeline.visit_reports import shown_with
from worker.rendering.contents import ReportStyle
from worker.rendering.notice_page import render_notice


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
    # The next two are set only if the scan passed quality.
    measured: MeasuredScan | None = None
    header: Dataset | None = None
    shown: Sequence[MeasuredScan] = ()  # the visit's other scans on the PDF
    particulars: ScanMetadata | None = None
    geometry: GeometrySignature | None = None  # only if the scan was segmented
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
    style: ReportStyle,
    sender: str = "",
    study: Study = (),
    kinds: Collection[ObjectKind] = DEFAULT_KINDS,
    earlier: PriorResults | None = None,
    correction: HeaderCorrection = NO_CORRECTION,
    doubt: IdentityDoubt | None = None,
    age: float | None = None,
    review: StandingReview | None = None,
    policy: ReviewPolicy = ReviewPolicy.NONE,
    align: Callable[[MeasuredScan], None] = lambda _: None,
    on_analyzed: Callable[[SourceScan, Analysis], None] = lambda *_: None,
) -> ProcessedScan:
    """Analyse one file and build those of its objects whose `kinds` are wanted.

    A fault in the object itself is returned as findings. An exception may be worth a retry.
    `align` measures the eye's earlier visits about the same spot as this scan, if they are not.
    An `age` in years overrides the one that the header's dates give.
    """
    try:
        scan = read_scan(path, study, correction)
    except ReadError as error:
        return _unmeasured(path, read_error_findings(error), earlier, correction, style)
    if age:
        scan = replace(scan, volume=replace(scan.volume, age=age))
    acquisition = read_acquisition(scan.header, scan.volume, sender)
    matcher = VesselMatcher(acquisition, analyzer.models.segmenter_sha256)
    place_grid = partial(matcher.match, history(acquisition))
    analysis, carried = analyze_as_reviewed(scan, analyzer, place_grid, review)
    on_analyzed(scan, analysis)
    if (findings := analysis.findings).models is None:
        return _unmeasured(path, findings, earlier, correction, style)
    replacing = [earlier.caution] if earlier else []
    findings = findings.with_cautions(replacing + identity_cautions(doubt, correction))
    new, past = MeasuredScan(acquisition, findings), History[MeasuredScan]()
    if findings.quality.passed:
        align(
            new := replace(new, pattern=analysis.pattern.to_bytes() if analysis.pattern else None)
        )
        past = history(acquisition)  # again, since other scans may have finished meanwhile
        if analysis.pattern:
            matcher.match(past, analysis.pattern)
        past = past.with_matches(matcher.matches)
        findings = past.follow_up(new)
        new = replace(new, findings=findings, is_held=must_hold(findings, policy))
    replaces = earlier.reports if earlier else ()
    builder = ObjectBuilder(scan, study, analysis, analyzer.architecture, style, replaces)
    new = builder.with_pictures(new) if ObjectKind.PDF in kinds else new
    shown = shown_with(new, past.fellow_of(new), past, style)
    processed = ProcessedScan(findings, builder.build(kinds, new, shown, past))
    if findings.quality.passed:
        processed = replace(processed, measured=new, header=scan.header, shown=shown)
    origin = origin_of(scan, analyzer.models.segmenter_sha256)
    return _versioned(
        replace(
            processed,
            is_held=must_hold(findings, policy),
            segmentation=StoredCube(analysis.cube, origin) if analysis.cube else None,
            automatic=analysis.automatic,
            particulars=_scan_metadata(scan, analysis, acquisition, carried),
            geometry=scan.signature,
            thresholds=analysis.thresholds,
            matches=matcher.matches,
        ),
        earlier,
    )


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
    placement, frame, column = scan.placement, None, None
    if retina := analysis.retina:
        frame, x = int(placement.order[round(retina.frame.bscan)]) + 1, round(retina.frame.column)
        column = scan.header.Columns - x if placement.mirrored else x + 1
    return ScanMetadata(
        acquisition=acquisition,
        device_software=text(scan.header, "SoftwareVersions")[:256],
        mirrored=placement.mirrored,
        signal_db=analysis.findings.quality.signal_db,
        fovea_frame=frame,
        fovea_column=column,
        grid_center=carried,
    )


def read_error_findings(error: ReadError) -> Findings:
    """Turn a read error into findings: skipped if the object is not one to analyse, else failed."""
    outcome = Outcome.SKIPPED if isinstance(error, NotAnalyzableError) else Outcome.FAILED
    return Findings.unmeasured(outcome, Reason(error.code, str(error)))


def _unmeasured(
    path: Path,
    findings: Findings,
    earlier: PriorResults | None,
    correction: HeaderCorrection,
    style: ReportStyle,
) -> ProcessedScan:
    """Return findings without measurements, and an SR and a PDF that withdraw earlier ones."""
    if not earlier:
        return ProcessedScan(findings)
    reason = f"{findings.reason} {earlier.caution.text}"
    correction.apply(header := read_header(path))
    notice = build_notice(
        header, render_notice(header, NOTICE_TITLE, [reason], style.paper), (), [header]
    )
    objects = {ObjectKind.SR: build_withdrawal(header, reason), ObjectKind.PDF: notice}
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
