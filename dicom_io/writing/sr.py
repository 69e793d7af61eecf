"""The structured report (TID 1500), with the key numbers first."""

from typing import Any

import highdicom as hd
from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from ai.anatomy import SEGMENTS, Eye, Fluid, Layer
from ai.findings import MS_CAVEAT, TOTAL, WITHHELD_BECAUSE, Findings, MsFinding, Provenance
from dicom_io.writing import codes
from dicom_io.writing.filing import PRODUCT, VERSION, clean_source, new_series

_SERIES_NUMBER = 9002


def build_sr(
    header: Dataset, findings: Findings, seg: Dataset | None, *, report_ms: bool
) -> Dataset:
    """Without a SEG, the report only says that the scan failed quality, and why."""
    assert findings.eye is not None
    assert findings.models is not None
    source = clean_source(header)
    groups = _Groups(source, findings.eye, findings.models)
    content: list[Any] = [groups.summary(findings)]
    if seg and findings.thickness_um and findings.fluid_nl:
        zones = dict(findings.thickness_um)
        content += [groups.thickness(name, zones.pop(name)) for name in (TOTAL, Layer.GCIPL.value)]
        content += [groups.fluid(Fluid(name), nl, seg) for name, nl in findings.fluid_nl.items()]
        content += [groups.ms(findings.ms)] if report_ms else []
        content += [groups.thickness(name, values) for name, values in zones.items()]
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=uid.generate_uid(entropy_srcs=[PRODUCT]), name=PRODUCT, manufacturer_name=PRODUCT
    )
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(standard.DCM.Device, device)
        ),
        procedure_reported=codes.TOMOGRAPHY,
        imaging_measurements=content,
        title=codes.REPORT_TITLE,
    )
    document = sr.ComprehensiveSR(
        evidence=[source, seg] if seg else [source],
        content=report[0],
        is_complete=True,
        coding_schemes=codes.coding_schemes(),
        **new_series(_SERIES_NUMBER, "measurements", findings.eye),
    )
    # In CONTINUOUS containers, OHIF prints values without their names.
    for element in document.iterall():
        if element.keyword == "ContinuityOfContent":
            element.value = "SEPARATE"
    return document


class _Groups:
    """Builds measurement groups. Each names the eye in its title, where every viewer shows it."""

    def __init__(self, source: Dataset, eye: Eye, models: Provenance) -> None:
        self._source, self._eye, self._models = source, eye, models

    def summary(self, findings: Findings) -> sr.MeasurementsAndQualitativeEvaluations:
        quality = findings.quality
        verdict = "Passed." if quality.passed else "Failed, so nothing was measured."
        hashes = [
            f"segmenter={self._models.segmenter_sha256}",
            f"classifier={self._models.classifier_sha256}",
        ]
        return self._group(
            "summary",
            [],
            [
                (codes.QUALITY, " ".join([verdict, *quality.problems])),
                *((codes.COMMENT, text) for text in (*findings.cautions, findings.notice)),
            ],
            sr.AlgorithmIdentification(PRODUCT, VERSION, hashes),
        )

    def thickness(
        self, layer: str, zones: dict[str, float | None]
    ) -> sr.MeasurementsAndQualitativeEvaluations:
        withheld = [zone.replace("_", " ") for zone, um in zones.items() if um is None]
        return self._group(
            "total retinal thickness (ILM to Bruch's membrane)" if layer == TOTAL else layer,
            [
                sr.Measurement(codes.thickness(layer, zone), um, codes.MICROMETER)
                for zone, um in zones.items()
                if um is not None
            ],
            [(codes.WITHHELD, f"{WITHHELD_BECAUSE.capitalize()}: {', '.join(withheld)}.")]
            if withheld
            else [],
        )

    def ms(self, ms: MsFinding) -> sr.MeasurementsAndQualitativeEvaluations:
        texts = [(codes.MS_PATTERN, f"{ms.outcome.words.capitalize()}. {ms.reason or ''}".strip())]
        if ms.score is None or ms.accuracy is None:
            return self._group("F-shape research score", [], texts)
        texts += [(codes.MS_ACCURACY, ms.accuracy), (codes.COMMENT, MS_CAVEAT)]
        score = sr.Measurement(codes.MS_SCORE, ms.score, codes.NO_UNITS)
        return self._group("F-shape research score", [score], texts)

    def fluid(
        self, fluid: Fluid, nl: float, seg: Dataset
    ) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
        segment = seg.SegmentSequence[SEGMENTS.index(fluid)]
        return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
            referenced_segment=sr.ReferencedSegment(
                seg.SOPClassUID,
                seg.SOPInstanceUID,
                segment.SegmentNumber,
                source_series=sr.SourceSeriesForSegmentation(self._source.SeriesInstanceUID),
            ),
            finding_type=codes.SEGMENT_STYLES[fluid].code,
            finding_sites=self._sites(),
            measurements=[sr.Measurement(codes.VOLUME, nl, codes.NANOLITER)],
        )

    def _group(
        self,
        title: str,
        measurements: list[sr.Measurement],
        texts: list[tuple[Code, str]],
        algorithm: sr.AlgorithmIdentification | None = None,
    ) -> sr.MeasurementsAndQualitativeEvaluations:
        image = sr.SourceImageForMeasurementGroup(
            self._source.SOPClassUID, self._source.SOPInstanceUID
        )
        group = sr.MeasurementsAndQualitativeEvaluations(
            tracking_identifier=sr.TrackingIdentifier(
                hd.UID(), f"{self._eye.name.capitalize()} eye: {title}"
            ),
            algorithm_id=algorithm,
            finding_sites=self._sites(),
            measurements=measurements,
            source_images=[image] if algorithm else None,
        )
        group[0].ContentSequence.extend(
            sr.TextContentItem(name, text, sr.RelationshipTypeValues.CONTAINS)
            for name, text in texts
        )
        return group

    def _sites(self) -> list[sr.FindingSite]:
        return [sr.FindingSite(codes.EYE, laterality=codes.LATERALITY[self._eye])]
