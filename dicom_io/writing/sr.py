"""Build a scan's Structured Report (SR), with the key numbers first, or an SR that withdraws it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from highdicom import UID, sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from ai.core.anatomy import SEGMENTS, Eye, Fluid, Layer
from ai.core.findings import MS_CAVEAT, TOTAL, WITHHELD_BECAUSE, Findings, MsFinding, zone_text
from ai.measure.zones import ANNULUS
from dicom_io.writing import codes
from dicom_io.writing.attributes import clean_source, new_series
from dicom_io.writing.sr_document import Group, add_texts, build_document, build_group, sites

_SERIES_NUMBER = 9002

Zones = dict[str, float | None]


def build_sr(
    header: Dataset,
    findings: Findings,
    seg: Dataset | None,
    *,
    report_ms: bool,
    replaces: Sequence[Dataset] = (),
) -> Dataset:
    """Build a scan's TID 1500 measurement report. `replaces` are the reports that it supersedes.

    Without a SEG, the report only says that the scan failed the quality check, and why.
    """
    assert findings.eye is not None
    source, eye = clean_source(header), findings.eye
    content: list[Any] = [_summary(findings, source)]
    if seg and findings.thickness_um and findings.fluid_nl:
        content += [_layer(findings, TOTAL), _annulus(eye, findings.thickness_um[Layer.GCIPL])]
        content += [
            _fluid(findings, Fluid(name), nl, seg, source)
            for name, nl in findings.fluid_nl.items()
            if nl is not None
        ]
        content += [_change(eye, sentences)] if (sentences := findings.follow_up()) else []
        content += [_ms(eye, findings.ms)] if report_ms else []
        content += [_layer(findings, name) for name in findings.thickness_um if name != TOTAL]
    series = new_series(_SERIES_NUMBER, "measurements", eye)
    evidence = [source, seg] if seg else [source]
    return build_document(codes.REPORT_TITLE, content, evidence, series, list(replaces))


def build_withdrawal(header: Dataset, reason: str) -> Dataset:
    """Build the SR that withdraws results already sent for a scan that proved not measurable."""
    source = clean_source(header)
    container = Group(
        tracking_identifier=sr.TrackingIdentifier(UID(), "Withdrawal"),
        source_images=[
            sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID)
        ],
    )
    add_texts(container, [(codes.WITHDRAWN, reason)])
    return build_document(
        codes.REPORT_TITLE, [container], [source], new_series(_SERIES_NUMBER, "WITHDRAWAL")
    )


def _summary(findings: Findings, source: Dataset) -> Group:
    assert findings.models is not None
    quality, models = findings.quality, findings.models
    verdict = (
        f"{quality.verdict.capitalize()}." if quality.passed else "Failed, so nothing was measured."
    )
    texts = [(codes.KEY_NUMBERS, _key_numbers(findings))] if quality.passed else []
    texts += [(codes.QUALITY, " ".join([verdict, *quality.problems]))]
    texts += [(codes.COMMENT, text) for text in (*findings.cautions, findings.notice)]
    hashes = [f"segmenter={models.segmenter_sha256}", f"classifier={models.classifier_sha256}"]
    return build_group(findings.eye, "summary", [], texts, sources=[source], hashes=hashes)


def _key_numbers(findings: Findings) -> str:
    um, fluid_nl = findings.thickness_um or {}, findings.fluid_nl or {}
    means = {"Central subfield": um[TOTAL]["center"], "GCIPL annulus": um[Layer.GCIPL]["annulus"]}
    parts = [
        f"{name} {'not measured' if value is None else f'{value} {unit}'}"
        for values, unit in ((means, "um"), (fluid_nl, "nL"))
        for name, value in values.items()
    ]
    return "; ".join(parts) + "."


def _layer(findings: Findings, layer: str) -> Group:
    assert findings.thickness_um is not None
    um = {zone: v for zone, v in findings.thickness_um[layer].items() if zone not in ANNULUS}
    mm3 = (findings.volume_mm3 or {}).get(layer, {})
    return build_group(
        findings.eye,
        "total retinal thickness (ILM to Bruch's membrane)" if layer == TOTAL else layer,
        _measurements(um, partial(codes.thickness, layer), codes.MICROMETER)
        + _measurements(mm3, partial(codes.volume, layer), codes.CUBIC_MILLIMETER),
        _withheld(um | mm3),
    )


def _annulus(eye: Eye, gcipl: Zones) -> Group:
    um = {zone: value for zone, value in gcipl.items() if zone in ANNULUS}
    numbers = _measurements(um, partial(codes.thickness, Layer.GCIPL), codes.MICROMETER)
    return build_group(eye, "GCIPL, 4.8 x 4.0 mm annulus", numbers, _withheld(um), annulus=True)


def _measurements(values: Zones, name: Callable[[str], Code], unit: Code) -> list[sr.Measurement]:
    return [sr.Measurement(name(zone), v, unit) for zone, v in values.items() if v is not None]


def _withheld(values: Zones) -> list[tuple[Code, str]]:
    """Return a text item that lists the zones without a value, if there are any."""
    zones = ", ".join(zone_text(zone) for zone, value in values.items() if value is None)
    return [(codes.WITHHELD, f"{WITHHELD_BECAUSE.capitalize()}: {zones}.")] if zones else []


def _change(eye: Eye, sentences: list[str]) -> Group:
    return build_group(
        eye, "change since earlier visits", [], [(codes.CHANGE, " ".join(sentences))]
    )


def _ms(eye: Eye, ms: MsFinding) -> Group:
    outcome = f"{ms.outcome.words.capitalize()}. {ms.reason or ''}".strip()
    texts = [(codes.pattern(ms.layer), outcome)]
    if ms.score is None or ms.accuracy is None:
        return build_group(eye, "F-shape research score", [], texts)
    texts += [(codes.MS_REGION, ms.region)] if ms.region else []
    texts += [(codes.MS_ACCURACY, ms.accuracy), (codes.COMMENT, MS_CAVEAT)]
    score = sr.Measurement(codes.MS_SCORE, ms.score, codes.SCORE)
    return build_group(eye, "F-shape research score", [score], texts)


def _fluid(
    findings: Findings, fluid: Fluid, nl: float, seg: Dataset, source: Dataset
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    segment = seg.SegmentSequence[SEGMENTS.index(fluid)]
    circles = (findings.fluid_zones_nl or {}).get(fluid, {})
    container = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            segment.SegmentNumber,
            source_series=sr.SourceSeriesForSegmentation(source.SeriesInstanceUID),
        ),
        finding_type=codes.SEGMENT_STYLES[fluid].code,
        finding_sites=sites(findings.eye),
        measurements=[
            sr.Measurement(codes.VOLUME, nl, codes.NANOLITER),
            *_measurements(circles, partial(codes.volume, fluid), codes.NANOLITER),
        ],
    )
    add_texts(container, _withheld(circles))
    return container
