"""The parts that all our Structured Reports share: the document, its root and its groups."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import highdicom as hd
from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from ai.core.anatomy import Eye, Layer
from ai.core.findings import WITHHELD_BECAUSE, Provenance, zone_text
from dicom_io.core.product import PRODUCT, VERSION
from dicom_io.writing import codes

Group = sr.MeasurementsAndQualitativeEvaluations
Texts = Sequence[tuple[Code, str]]  # each with its concept name
Zones = dict[str, float | None]
CONTAINS = sr.RelationshipTypeValues.CONTAINS


def build_document(
    root: Dataset,
    evidence: list[Dataset],
    series: dict[str, Any],
    replaces: Sequence[Dataset] = (),
    sop_class: uid.UID = uid.ComprehensiveSRStorage,
) -> Dataset:
    """Build an SR under the patient and study of the first object in `evidence`.

    Those of `replaces` that are of its own SOP class are cited as its predecessors.
    """
    # highdicom gets the root with one item, since it would copy and parse the whole tree: that is
    # slower than building it, and fails on a NUM without a value. So it does not check that each
    # object that the tree cites is in `evidence`.
    stub = Dataset({each.tag: each for each in root if each.keyword != "ContentSequence"})
    stub.ContentSequence = root.ContentSequence[:1]
    document = sr.ComprehensiveSR(
        evidence=evidence,
        content=stub,
        is_complete=True,
        coding_schemes=codes.coding_schemes(),
        previous_versions=[each for each in replaces if each.SOPClassUID == sop_class] or None,
        **series,
    )
    document.ContentSequence = root.ContentSequence
    document.SOPClassUID = document.file_meta.MediaStorageSOPClassUID = sop_class
    return make_separate(document)


def make_separate(dataset: Dataset) -> Dataset:
    """Make each container SEPARATE. In a CONTINUOUS one, OHIF prints values without their names."""
    if "ContinuityOfContent" in dataset:
        dataset.ContinuityOfContent = "SEPARATE"
        for each in dataset.get("ContentSequence", ()):
            make_separate(each)
    return dataset


def measurement_report(title: Code, groups: list[Any]) -> Dataset:
    """Build the root of a TID 1500 Measurement Report."""
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=_observer()),
        procedure_reported=codes.TOMOGRAPHY,
        imaging_measurements=groups,
        title=title,
    )
    root: Dataset = report[0]
    return root


def eye_care_report(
    title: Code, template: str, models: Provenance, items: Iterable[Any]
) -> Dataset:
    """Build the root of an eye care template: its language, observer and algorithm, and `items`."""
    algorithm = sr.AlgorithmIdentification(PRODUCT, VERSION, model_hashes(models))
    for each in algorithm:
        each.RelationshipType = sr.RelationshipTypeValues.HAS_OBS_CONTEXT.value
    root = sr.ContainerContentItem(title, template_id=template)
    language = sr.LanguageOfContentItemAndDescendants(sr.templates.DEFAULT_LANGUAGE)
    root.ContentSequence = sr.ContentSequence([*language, *_observer(), *algorithm, *items])
    return root


def _observer() -> sr.ObserverContext:
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=uid.generate_uid(entropy_srcs=[PRODUCT]), name=PRODUCT, manufacturer_name=PRODUCT
    )
    return sr.ObserverContext(standard.DCM.Device, device)


def model_hashes(models: Provenance) -> list[str]:
    """Return the Algorithm Parameters that identify the models."""
    hashes = {"segmenter": models.segmenter_sha256, "classifier": models.classifier_sha256}
    return [f"{model}={sha256}" for model, sha256 in hashes.items() if sha256]


def build_group(
    eye: Eye | None,
    title: str,
    measurements: Sequence[sr.Measurement] = (),
    texts: Texts = (),
    *,
    sources: Sequence[Dataset] = (),
    frame: int | None = None,
    hashes: Sequence[str] = (),
    method: Code | None = None,
) -> Group:
    """Build a measurement group for one eye, or for both if `eye` is None.

    The eye is named in the group's title, where every viewer shows it. `frame` is the only frame
    that was measured, and `hashes` identify the models.
    """
    side = f"{eye.name.capitalize()} eye" if eye else "Both eyes"
    frames = [frame] if frame else None
    images = [
        sr.SourceImageForMeasurementGroup(each.SOPClassUID, each.SOPInstanceUID, frames)
        for each in sources
    ]
    is_annulus = method is codes.ELLIPTICAL_ANNULUS
    container = Group(
        tracking_identifier=sr.TrackingIdentifier(hd.UID(), f"{side}: {title}"),
        algorithm_id=sr.AlgorithmIdentification(PRODUCT, VERSION, hashes) if hashes else None,
        method=method,
        finding_sites=sites(eye, codes.SEGMENT_STYLES[Layer.GCIPL].code if is_annulus else None),
        measurements=measurements,
        source_images=images or None,
    )
    add_texts(container, texts)
    return container


def measured(values: Zones, name: Callable[[str], Code], unit: Code) -> list[sr.Measurement]:
    """Return a measurement for each zone that has a value."""
    return [sr.Measurement(name(zone), v, unit) for zone, v in values.items() if v is not None]


def mandatory(name: Code, value: float | None, unit: Code) -> sr.Measurement:
    """Return a measurement that a template requires. A withheld one is there, without a value."""
    if value is not None:
        return sr.Measurement(name, value, unit)
    return _without_value(name, standard.DCM.MeasurementFailure)


def not_attempted(name: Code) -> sr.Measurement:
    """Return a measurement that a template requires, and that octopacs never makes."""
    return _without_value(name, standard.DCM.MeasurementNotAttempted)


def _without_value(name: Code, why: Code) -> sr.Measurement:
    measurement = sr.Measurement(name, 0, standard.UCUM.NoUnits, qualifier=why)
    measurement[0].MeasuredValueSequence = []  # highdicom cannot construct it empty
    return measurement


def withheld(values: Zones) -> list[tuple[Code, str]]:
    """Return a text item that lists the zones without a value, if there are any."""
    zones = ", ".join(zone_text(zone) for zone, value in values.items() if value is None)
    return [(codes.WITHHELD, f"{WITHHELD_BECAUSE.capitalize()}: {zones}.")] if zones else []


def text_items(texts: Texts) -> list[Dataset]:
    """Return a TEXT content item for each concept name and text."""
    return [sr.TextContentItem(name, text, CONTAINS) for name, text in texts]


def add_texts(container: sr.ContentSequence, texts: Texts) -> None:
    """Append TEXT content items to a measurement group."""
    container[0].ContentSequence.extend(text_items(texts))


def sites(eye: Eye | None, part: Code | None = None) -> list[sr.FindingSite]:
    """Return the Finding Site for one eye, or for both if `eye` is None."""
    return [sr.FindingSite(codes.EYE, codes.LATERALITY[eye] if eye else codes.BILATERAL, part)]
