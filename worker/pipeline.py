"""One file to findings and DICOM objects. The service and `analyze` both come through here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ai.analyzer import Analyzer
from ai.findings import Findings, Outcome
from ai.makes import device_cautions
from ai.models.cards import SegmenterCard
from ai.quality.ascans import check_bscans, fluid_readable
from ai.segmentation.segmenter import Segmenter
from dicom_io.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.acquisition import read_acquisition
from dicom_io.reading.header import pixel_spacing, stated_eyes, text
from dicom_io.reading.pixels import read_frames
from dicom_io.reading.scan import read_scan, read_tomogram_header
from dicom_io.report.page import render_page
from dicom_io.writing.pdf import build_pdf
from dicom_io.writing.seg import build_seg
from dicom_io.writing.sr import build_sr
from worker.history.matching import History, Measured


@dataclass(frozen=True)
class Processed:
    findings: Findings
    objects: dict[str, Dataset] = field(default_factory=dict)  # by kind, in sending order
    # Of a scan that passed quality:
    measured: Measured | None = None
    header: Dataset | None = None


def process(
    path: Path,
    analyzer: Analyzer,
    history: Callable[[], History[Measured]] = History,
    *,
    report_ms: bool,
    sender: str = "",
) -> Processed:
    """A fault of the object comes back as findings. What is raised may go better another time."""
    try:
        scan = read_scan(path)
    except NotAnalyzableError as reason:
        return Processed(Findings(outcome=Outcome.SKIPPED, reason=str(reason)))
    except UnreadableError as reason:
        return Processed(Findings(outcome=Outcome.FAILED, reason=str(reason)))
    analysis = analyzer.analyze(scan.volume)
    findings, retina, eye = analysis.findings, analysis.retina, scan.volume.eye
    if findings.models is None:
        return Processed(findings)
    if retina is None:
        return Processed(findings, {"sr": build_sr(scan.header, findings, None, report_ms=False)})
    acquisition = read_acquisition(scan.header, sender)
    change = history().change_in(Measured(acquisition, findings))
    models, findings = findings.models, findings.model_copy(update={"change": change})
    labels = scan.placement.to_source(retina.labels())
    seg = build_seg(scan.header, labels, eye, models.segmenter_sha256, findings.cautions)
    sr = build_sr(scan.header, findings, seg, report_ms=report_ms)
    pdf = build_pdf(scan.header, render_page(scan, findings, retina, report_ms=report_ms), eye)
    objects = {"seg": seg, "sr": sr, "pdf": pdf}
    return Processed(findings, objects, Measured(acquisition, findings), scan.header)


def segment_only(path: Path, segmenter: Segmenter, card: SegmenterCard) -> Dataset:
    """A SEG for any B-scans. It measures nothing, so it needs neither the eye nor a direction."""
    header = read_tomogram_header(path)
    spacing, frames = pixel_spacing(header), read_frames(path, header)
    labels = np.zeros(frames.shape, np.uint8)
    # A disc scan holds lines and circles in one object, each with a spacing of its own.
    for mm in np.unique(spacing, axis=0):
        same = (spacing == mm).all(1)
        found = segmenter.segment(frames[same], *mm)
        readable = check_bscans(frames[same], found, segmenter, *mm)
        labels[same] = found.labels(readable, fluid_readable(found, *mm))
    eyes = stated_eyes(header)
    cautions = device_cautions(text(header, "Manufacturer"), card.validated_makes)
    return build_seg(header, labels, eyes.pop() if len(eyes) == 1 else None, card.sha256, cautions)
