"""Build the DICOM objects of an analysed scan. None is built that is not wanted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ai.analyses.analyzer import Analysis
from ai.analyses.ring import rnfl_labels
from dicom_io.reading.scan import SourceScan
from dicom_io.reading.study import Study
from dicom_io.seg.building import build_seg
from dicom_io.writing.secondary_capture import build_capture
from dicom_io.writing.signing import mark_as_reviewed
from dicom_io.writing.sr import build_sr
from worker.core.enums import ObjectKind
from worker.pipeline.history import History, MeasuredScan
from worker.pipeline.ophthalmic_objects import build_ophthalmic
from worker.pipeline.visit_reports import build_report
from worker.rendering.contents import ReportStyle
from worker.rendering.pictures import Pictures
from worker.rendering.ring_pictures import RingPictures
from worker.rendering.secondary_capture import render_frames


@dataclass(frozen=True)
class ObjectBuilder:
    """Makes one analysis's pictures and objects. `replaces` are the SRs that its own replaces."""

    scan: SourceScan
    study: Study
    analysis: Analysis
    architecture: str
    style: ReportStyle
    replaces: Sequence[Dataset]

    @cached_property
    def _labels(self) -> NDArray[np.uint8]:
        """The labels in the source's frames and columns."""
        retina, placement = self.analysis.retina, self.scan.placement
        labels = retina.labels() if retina else rnfl_labels(self.analysis.circles)
        if placement.mirrored:  # in place, since a mirrored view is slow to read and a copy large
            for bscan in labels:
                bscan[:] = bscan[:, ::-1]
        return replace(placement, mirrored=False).to_source(labels)

    def with_pictures(self, new: MeasuredScan) -> MeasuredScan:
        """Return the scan with the pictures of its report, if it has passed quality."""
        scan, analysis = self.scan, self.analysis
        if analysis.circles:
            ring = RingPictures.of(scan.volume.bscans, analysis.circles[0])
            return replace(new, pictures=ring.to_npz())
        if not (retina := analysis.retina):
            return new
        cube = Pictures.of(
            scan,
            retina,
            analysis.thinning,
            is_wet=new.findings.wet,
            deviation=analysis.deviation,
            pattern=analysis.pattern,
            study=self.study,
        )
        return replace(new, pictures=cube.to_npz())

    def build(
        self,
        kinds: Collection[ObjectKind],
        new: MeasuredScan,
        shown: Sequence[MeasuredScan],
        past: History[MeasuredScan],
    ) -> dict[ObjectKind, Dataset]:
        """Return the objects in sending order. A scan that failed quality has only reports."""
        header, findings, objects = self.scan.header, new.findings, {}
        has_passed = findings.quality.passed
        if has_passed and {ObjectKind.SEG, ObjectKind.SR} & {*kinds}:  # the SR cites the SEG
            objects[ObjectKind.SEG] = self._seg(new)
        if ObjectKind.SR in kinds:
            seg, report_ms = objects.get(ObjectKind.SEG), has_passed and self.style.shows_ms_score
            objects[ObjectKind.SR] = build_sr(
                header, findings, seg, report_ms=report_ms, replaces=self.replaces
            )
        if ObjectKind.PDF in kinds:
            objects[ObjectKind.PDF] = build_report(new, shown, past, header, self.style)
        if has_passed and ObjectKind.SC in kinds:
            objects[ObjectKind.SC] = self._capture(new)
        if has_passed:
            objects |= build_ophthalmic(
                kinds, self.scan, self.analysis, findings, self.architecture, self.replaces
            )
        for kind in objects.keys() - {ObjectKind.PDF}:  # which may show other scans too
            mark_as_reviewed(objects[kind], [findings])
        return {kind: each for kind, each in objects.items() if kind in kinds}

    def _seg(self, new: MeasuredScan) -> Dataset:
        header, eye, cautions = self.scan.header, self.scan.volume.eye, new.findings.cautions
        return build_seg(header, self._labels, eye, new.segmenter, cautions, self.architecture)

    def _capture(self, new: MeasuredScan) -> Dataset:
        scan, findings = self.scan, new.findings
        measured = self.analysis.retina or self.analysis.circles[0]
        rows = measured.segmentation.surfaces.transpose(1, 0, 2)[:, measured.readable.total]
        frames = render_frames(scan, self._labels, findings.cautions, rows, findings.notice)
        return build_capture(scan.header, frames, scan.volume.eye)
