"""Read, analyse and report on one scan file. The service and `analyze` both call `process`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ai.analyses.analyzer import Analysis, Analyzer
from ai.core.codes import Caution, CautionCode, Reason
from ai.core.findings import Findings, Outcome
from ai.core.makes import device_cautions
from ai.models.cards import SegmenterCard
from ai.quality.ascans import check_bscans
from ai.segmentation.segmenter import Segmenter
from dicom_io.core.errors import NotAnalyzableError, ReadError
from dicom_io.reading.acquisition import Acquisition, read_acquisition
from dicom_io.reading.files import read_header
from dicom_io.reading.header import pixel_spacing, stated_eyes, text
from dicom_io.reading.pixels import read_frames
from dicom_io.reading.scan import SourceScan, read_scan, read_tomogram_header
from dicom_io.reading.study import Study
from dicom_io.seg.building import build_seg
from dicom_io.writing.secondary_capture import build_capture
from dicom_io.writing.sr import build_sr, build_withdrawal
from worker.core.enums import ObjectKind
from worker.core.provenance import ScanMetadata
from worker.pipeline.history import History, MeasuredScan
from worker.pipeline.visit_reports import build_report
from worker.rendering.pictures import Pictures
from worker.rendering.secondary_capture import render_frames


@dataclass(frozen=True)
class PriorResults:
    """Earlier results of the same scan that a PACS may hold, and that new ones replace."""

    were_rejected: bool
    reports: Sequence[Dataset] = ()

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


def process(
    path: Path,
    analyzer: Analyzer,
    history: Callable[[], History[MeasuredScan]] = History,
    *,
    report_ms: bool,
    sender: str = "",
    study: Study = (),
    capture: bool = False,
    earlier: PriorResults | None = None,
) -> ProcessedScan:
    """Analyse one file and build its SEG, SR and PDF, and a Secondary Capture if `capture`.

    A fault in the object itself is returned as findings. An exception may be worth a retry.
    """
    try:
        scan = read_scan(path, study)
    except ReadError as error:
        return _unmeasured(path, read_error_findings(error), earlier)
    analysis = analyzer.analyze(scan.volume)
    findings, retina, eye = analysis.findings, analysis.retina, scan.volume.eye
    if findings.models is None:
        return _unmeasured(path, findings, earlier)
    models, replaces = findings.models, earlier.reports if earlier else ()
    if earlier:
        findings = findings.with_cautions([earlier.caution])
    acquisition = read_acquisition(scan.header, scan.volume.raster, sender)
    metadata = _scan_metadata(scan, analysis, acquisition)
    with_metadata = partial(ProcessedScan, particulars=metadata, thresholds=analysis.thresholds)
    if retina is None:
        report = build_sr(scan.header, findings, None, report_ms=False, replaces=replaces)
        return with_metadata(findings, {ObjectKind.SR: report})
    past = history()
    change = past.change_in(MeasuredScan(acquisition, findings))
    findings = findings.model_copy(update={"change": change})
    labels = retina.labels()
    pictures = Pictures.of(scan, retina, labels, analysis.thinning, is_wet=findings.wet).to_npz()
    measured = MeasuredScan(acquisition, findings, pictures=pictures)
    fellow, labels = past.fellow_of(measured), scan.placement.to_source(labels)
    seg = build_seg(
        scan.header, labels, eye, models.segmenter_sha256, findings.cautions, analyzer.architecture
    )
    objects = {
        ObjectKind.SEG: seg,
        ObjectKind.SR: build_sr(scan.header, findings, seg, report_ms=report_ms, replaces=replaces),
        ObjectKind.PDF: build_report(measured, fellow, scan.header, report_ms=report_ms),
    }
    if capture:
        measured_rows = retina.segmentation.surfaces.transpose(1, 0, 2)[:, retina.readable.total]
        frames = render_frames(scan, labels, findings.cautions, measured_rows)
        objects[ObjectKind.SC] = build_capture(scan.header, frames, eye)
    return with_metadata(findings, objects, measured, scan.header, fellow)


def _scan_metadata(scan: SourceScan, analysis: Analysis, acquisition: Acquisition) -> ScanMetadata:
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
    )


def read_error_findings(error: ReadError) -> Findings:
    """Turn a read error into findings: skipped if the object is not one to analyse, else failed."""
    outcome = Outcome.SKIPPED if isinstance(error, NotAnalyzableError) else Outcome.FAILED
    return Findings.unmeasured(outcome, Reason(error.code, str(error)))


def _unmeasured(path: Path, findings: Findings, earlier: PriorResults | None) -> ProcessedScan:
    """Return findings without measurements, and an SR that withdraws any earlier results."""
    if not earlier:
        return ProcessedScan(findings)
    reason = f"{findings.reason} {earlier.caution.text}"
    withdrawal = build_withdrawal(read_header(path), reason)
    return ProcessedScan(
        findings.model_copy(update={"reason": reason}), {ObjectKind.SR: withdrawal}
    )


def segment_only(path: Path, segmenter: Segmenter, card: SegmenterCard) -> Dataset:
    """Build a SEG for any B-scans. It measures nothing, so it needs no eye or scan direction."""
    header = read_tomogram_header(path)
    spacing, frames = pixel_spacing(header), read_frames(path, header)
    labels = np.zeros(frames.shape, np.uint8)
    # A disc scan holds lines and circles in one object, each with a spacing of its own.
    for mm in np.unique(spacing, axis=0):
        same = (spacing == mm).all(1)
        segmentation = segmenter.segment(frames[same], *mm)
        readable = check_bscans(frames[same], segmentation, segmenter, *mm)
        labels[same] = segmentation.labels(readable)
    eyes = stated_eyes(header)
    cautions = device_cautions(text(header, "Manufacturer"), card.validated_makes)
    eye, texts = eyes.pop() if len(eyes) == 1 else None, [each.text for each in cautions]
    return build_seg(header, labels, eye, card.sha256, texts, card.design.architecture)
