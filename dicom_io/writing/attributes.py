"""The patient, study, series and equipment attributes that all our objects share."""

import re
from datetime import datetime, time
from typing import Any

from highdicom import UID, SOPClass
from highdicom.sr import CodedConcept
from pydicom import DataElement, Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.sr.coding import Code
from pydicom.valuerep import MAX_VALUE_LEN, validate_value

from ai.core.anatomy import Eye
from dicom_io.core.product import PRODUCT, VERSION
from dicom_io.reading.acquisition import time_taken
from dicom_io.reading.demographics import parse_sex
from dicom_io.reading.header import as_date, text
from dicom_io.reading.names import has_unknown_character_set, undecoded_name
from dicom_io.reading.pixels import is_lossy
from dicom_io.writing import codes

UNKNOWN_DAY = "1900"  # Acquisition DateTime must not be empty, and a year alone is read as no date
# Type 2: present in our objects even when empty.
_TYPE_2 = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "Manufacturer", "ManufacturerModelName")
_UIDS = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
# These are copied unchanged, like the UIDs: a sanitized value could name another patient.
_IDENTIFYING = ("PatientID", "IssuerOfPatientID")
_SIDES: dict[tuple[Eye, ...], str] = {
    (): "", (Eye.RIGHT,): "OD right eye ", (Eye.LEFT,): "OS left eye ", tuple(Eye): "OU both eyes ",
}  # fmt: skip
_SINGLE_BYTE = {f"ISO_IR {number}" for number in (100, 101, 109, 110, 126, 127, 138, 144, 148)}
_SERIES_STEP = 100  # between the Series Numbers of an object's versions: 9001, 9101 and so on
_MAX_NAME_GROUPS, _MAX_NAME_PARTS, _MAX_NAME = 3, 5, 64


def clean_source(header: Dataset) -> Dataset:
    """Return the valid, non-private attributes that our objects copy from their source."""
    source = Dataset()
    source.file_meta = FileMetaDataset()
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    # Keep a single-byte character set, since in UTF-8 a value could outgrow its length limit.
    # An unknown one was read as Latin-1, so writing Latin-1 restores each value's bytes.
    is_unknown = has_unknown_character_set(header)
    stated = "ISO_IR 100" if is_unknown else text(header, "SpecificCharacterSet")
    source.SpecificCharacterSet = stated if stated in _SINGLE_BYTE else "ISO_IR 192"
    source.Modality = "OPT"
    for keyword in _UIDS:
        setattr(source, keyword, text(header, keyword))
    for keyword in _TYPE_2 + _OPTIONAL:
        value = text(header, keyword)
        value = value if keyword in _IDENTIFYING else sanitize_value(keyword, value)
        if value or keyword in _TYPE_2:
            setattr(source, keyword, value)
    if is_unknown:
        source.update(undecoded_names(header))
    return source


def undecoded_names(header: Dataset) -> Dataset:
    """Return the names that go beyond ASCII, each as one value with all its bytes. In an unknown
    character set, what looks like a control character or a separator may be part of a letter.
    """
    names = Dataset()
    for keyword in ("PatientName", "ReferringPhysicianName"):
        if name := undecoded_name(header, keyword):
            names.add(DataElement(keyword, "PN", name, validation_mode=config.IGNORE))
    return names


def lossy_history(header: Dataset) -> Dataset:
    """Return whether the source has been through lossy compression, and how, if it says so."""
    history = item(LossyImageCompression="01" if is_lossy(header) else "00")
    for keyword in ("LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        steps = text(header, keyword).split("\\")
        if is_lossy(header) and all(
            step and sanitize_value(keyword, step) == step for step in steps
        ):
            setattr(history, keyword, steps)
    return history


def acquisition_datetime(header: Dataset) -> str:
    """Return when a scan was taken, as a DT that is only a date if no time is known, or ""."""
    if not (taken := time_taken(header)):
        return ""
    return f"{taken:%Y%m%d}" if taken.time() == time.min else f"{taken:%Y%m%d%H%M%S}"


def item(**attributes: Any) -> Dataset:
    """Build a data set, such as a sequence item, from DICOM keywords and values."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def coded(*concepts: Code) -> list[CodedConcept]:
    """Return the items of a code sequence."""
    return [CodedConcept.from_code(each) for each in concepts]


def anatomic_region(region: Code, eye: Eye | None) -> list[CodedConcept]:
    """Return an Anatomic Region Sequence, with the eye as its modifier if that is known."""
    items = coded(region)
    if eye:
        items[0].AnatomicRegionModifierSequence = coded(codes.LATERALITY[eye])
    return items


def sop_reference(source: Dataset) -> Dataset:
    """Build a sequence item with an object's Referenced SOP Class and Instance UIDs."""
    return item(
        ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID
    )


def new_object(source: Dataset, sop_class: str, modality: str, series: dict[str, Any]) -> Dataset:
    """Start an object in the source's study, for a SOP class that highdicom cannot construct."""
    dataset = SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_class_uid=sop_class,
        modality=modality,
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        specific_character_set=source.SpecificCharacterSet,
        coding_schemes=codes.coding_schemes(),
        **series,
    )
    dataset.copy_patient_and_study_information(source)
    return dataset


def new_series(number: int, kind: str, *eyes: Eye) -> dict[str, Any]:
    """Return the highdicom constructor arguments for the only object of a new series."""
    side = _SIDES[eyes]  # comes first, since a viewer's list shows only the first words
    now = datetime.now().astimezone().replace(microsecond=0)
    return {
        "series_date": now.date(),
        "series_time": now.time(),
        "content_date": now.date(),
        "content_time": now.time(),
        "series_instance_uid": UID(),
        "sop_instance_uid": UID(),
        "series_number": number,
        "instance_number": 1,
        "series_description": f"{side}{kind} ({PRODUCT}, automated, research)",
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": VERSION,
        "device_serial_number": "none",
        "content_qualification": "RESEARCH",
    }


def mark_as_replacement(dataset: Dataset, version: int) -> Dataset:
    """Give a later version of an object a Series Number of its own, and a Series Description that
    says which version it replaces. Version 1 is left as it is.
    """
    if version > 1:
        dataset.SeriesNumber += _SERIES_STEP * (version - 1)
        kind = dataset.SeriesDescription.partition(" (")[0]
        dataset.SeriesDescription = f"{kind}, replaces v{version - 1} ({PRODUCT}, research)"
    return dataset


def sanitize_value(keyword: str, value: str) -> str:
    """Return a value made valid for its attribute's VR and cut to length, or "" if it cannot be."""
    vr = dictionary_VR(keyword)
    value = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value).replace("\\", "/")
    if keyword == "PatientSex":
        return parse_sex(value)
    if vr == "PN":
        return _valid_name(value)
    if vr == "DA":
        return day.isoformat().replace("-", "") if (day := as_date(value)) else ""
    value = value.replace(":", "") if vr == "TM" else value
    # A truncated accession number or UID could identify something else.
    if keyword != "AccessionNumber" and vr != "UI":
        value = _truncate(value, MAX_VALUE_LEN.get(vr))
    try:
        validate_value(vr, value, config.RAISE)
        if vr == "TM" and value:
            time.fromisoformat(value)
    except ValueError:
        return ""
    return value


def _valid_name(value: str) -> str:
    groups = []
    for group in value.split("=")[:_MAX_NAME_GROUPS]:
        *parts, rest = group.split("^", _MAX_NAME_PARTS - 1)
        groups.append("^".join([*parts, rest.replace("^", " ").rstrip()]))
    name = "=".join(groups)
    return _truncate(name, _MAX_NAME) if max(map(len, groups)) > _MAX_NAME else name


def _truncate(value: str, max_bytes: int | None) -> str:
    """Truncate to `max_bytes` of UTF-8, since many readers count bytes and not characters."""
    return value.encode()[:max_bytes].decode(errors="ignore")
