"""One scan's structured report, with the key numbers first."""

from typing import Any

from highdicom import sr
from pydicom import Dataset

from ai.anatomy import SEGMENTS, Eye, Fluid, Layer
from ai.comparison.change import Change
from ai.findings import MS_CAVEAT, TOTAL, WITHHELD_BECAUSE, Findings, MsFinding
from dicom_io.writing import codes
from dicom_io.writing.document import Group, build_document, group, sites
from dicom_io.writing.filing import clean_source, new_series

_SERIES_NUMBER = 9002


def build_sr(
    header: Dataset, findings: Findings, seg: Dataset | None, *, report_ms: bool
) -> Dataset:
    """Without a SEG, the report only says that the scan failed quality, and why."""
    assert findings.eye is not None
    source, eye = clean_source(header), findings.eye
    content: list[Any] = [_summary(findings, source)]
    if seg and findings.thickness_um and findings.fluid_nl:
        zones = dict(findings.thickness_um)
        content += [_thickness(eye, name, zones.pop(name)) for name in (TOTAL, Layer.GCIPL.value)]
        content += [_fluid(eye, Fluid(k), nl, seg, source) for k, nl in findings.fluid_nl.items()]
        content += [_change(eye, findings.change)] if findings.change else []
        content += [_ms(eye, findings.ms)] if report_ms else []
        content += [_thickness(eye, name, values) for name, values in zones.items()]
    series = new_series(_SERIES_NUMBER, "measurements", eye)
    return build_document(codes.REPORT_TITLE, content, [source, seg] if seg else [source], series)


def _summary(findings: Findings, source: Dataset) -> Group:
    assert findings.models is not None
    quality, models = findings.quality, findings.models
    verdict = "Passed." if quality.passed else "Failed, so nothing was measured."
    texts = [(codes.QUALITY, " ".join([verdict, *quality.problems]))]
    texts += [(codes.COMMENT, text) for text in (*findings.cautions, findings.notice)]
    hashes = [f"segmenter={models.segmenter_sha256}", f"classifier={models.classifier_sha256}"]
    return group(findings.eye, "summary", [], texts, sources=[source], hashes=hashes)


def _thickness(eye: Eye, layer: str, zones: dict[str, float | None]) -> Group:
    withheld = ", ".join(zone.replace("_", " ") for zone, um in zones.items() if um is None)
    return group(
        eye,
        "total retinal thickness (ILM to Bruch's membrane)" if layer == TOTAL else layer,
        [
            sr.Measurement(codes.thickness(layer, zone), um, codes.MICROMETER)
            for zone, um in zones.items()
            if um is not None
        ],
        [(codes.WITHHELD, f"{WITHHELD_BECAUSE.capitalize()}: {withheld}.")] if withheld else [],
    )


def _change(eye: Eye, change: Change) -> Group:
    return group(eye, "change since earlier visits", [], [(codes.CHANGE, change.text())])


def _ms(eye: Eye, ms: MsFinding) -> Group:
    outcome = f"{ms.outcome.words.capitalize()}. {ms.reason or ''}".strip()
    texts = [(codes.pattern(ms.layer), outcome)]
    if ms.score is None or ms.accuracy is None:
        return group(eye, "F-shape research score", [], texts)
    texts += [(codes.MS_REGION, ms.region)] if ms.region else []
    texts += [(codes.MS_ACCURACY, ms.accuracy), (codes.COMMENT, MS_CAVEAT)]
    score = sr.Measurement(codes.MS_SCORE, ms.score, codes.NO_UNITS)
    return group(eye, "F-shape research score", [score], texts)


def _fluid(
    eye: Eye, fluid: Fluid, nl: float, seg: Dataset, source: Dataset
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    segment = seg.SegmentSequence[SEGMENTS.index(fluid)]
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            segment.SegmentNumber,
            source_series=sr.SourceSeriesForSegmentation(source.SeriesInstanceUID),
        ),
        finding_type=codes.SEGMENT_STYLES[fluid].code,
        finding_sites=sites(eye),
        measurements=[sr.Measurement(codes.VOLUME, nl, codes.NANOLITER)],
    )
