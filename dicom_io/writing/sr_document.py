"""The parts that all our Structured Reports share: the TID 1500 document and measurement groups."""

from collections.abc import Sequence
from typing import Any

import highdicom as hd
from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from ai.core.anatomy import Eye, Layer
from dicom_io.core.product import PRODUCT, VERSION
from dicom_io.writing import codes

Group = sr.MeasurementsAndQualitativeEvaluations


def build_document(
    title: Code,
    content: list[Any],
    evidence: list[Dataset],
    series: dict[str, Any],
    replaces: list[Dataset] | None = None,
) -> Dataset:
    """Build a Comprehensive SR under the patient and study of the first object in `evidence`."""
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=uid.generate_uid(entropy_srcs=[PRODUCT]), name=PRODUCT, manufacturer_name=PRODUCT
    )
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(standard.DCM.Device, device)
        ),
        procedure_reported=codes.TOMOGRAPHY,
        imaging_measurements=content,
        title=title,
    )
    document = sr.ComprehensiveSR(
        evidence=evidence,
        content=report[0],
        is_complete=True,
        coding_schemes=codes.coding_schemes(),
        previous_versions=replaces or None,
        **series,
    )
    # In CONTINUOUS containers, OHIF prints values without their names.
    for element in document.iterall():
        if element.keyword == "ContinuityOfContent":
            element.value = "SEPARATE"
    return document


def build_group(
    eye: Eye | None,
    title: str,
    measurements: Sequence[sr.Measurement] = (),
    texts: Sequence[tuple[Code, str]] = (),
    *,
    sources: Sequence[Dataset] = (),
    hashes: Sequence[str] = (),
    annulus: bool = False,
) -> Group:
    """Build a measurement group for one eye, or for both if `eye` is None.

    The eye is named in the group's title, where every viewer shows it. `hashes` identify the
    models, and `annulus` marks measurements of the GCIPL annulus.
    """
    side = f"{eye.name.capitalize()} eye" if eye else "Both eyes"
    images = [sr.SourceImageForMeasurementGroup(s.SOPClassUID, s.SOPInstanceUID) for s in sources]
    container = Group(
        tracking_identifier=sr.TrackingIdentifier(hd.UID(), f"{side}: {title}"),
        algorithm_id=sr.AlgorithmIdentification(PRODUCT, VERSION, hashes) if hashes else None,
        method=codes.ELLIPTICAL_ANNULUS if annulus else None,
        finding_sites=sites(eye, codes.SEGMENT_STYLES[Layer.GCIPL].code if annulus else None),
        measurements=measurements,
        source_images=images or None,
    )
    add_texts(container, texts)
    return container


def add_texts(container: sr.ContentSequence, texts: Sequence[tuple[Code, str]]) -> None:
    """Append a TEXT content item to a measurement group for each concept name and text."""
    container[0].ContentSequence.extend(
        sr.TextContentItem(name, text, sr.RelationshipTypeValues.CONTAINS) for name, text in texts
    )


def sites(eye: Eye | None, part: Code | None = None) -> list[sr.FindingSite]:
    """Return the Finding Site for one eye, or for both if `eye` is None."""
    return [sr.FindingSite(codes.EYE, codes.LATERALITY[eye] if eye else codes.BILATERAL, part)]
