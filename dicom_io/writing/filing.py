"""File an object under its source's patient and study, and say who made it."""

import re
from datetime import time
from typing import Any

from highdicom import UID, SOPClass
from pydicom import Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import MAX_VALUE_LEN, validate_value

from ai.core.anatomy import Eye
from dicom_io.core.product import PRODUCT, VERSION
from dicom_io.reading.header import as_date, text
from dicom_io.writing import codes

# Type 2: present in our objects even when empty.
_ALWAYS = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_IF_GIVEN = ("IssuerOfPatientID", "StudyDescription", "Manufacturer", "ManufacturerModelName")
_UIDS = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
# With the UIDs, these say whose object it is. Mended, they would file it under someone else.
_IDENTIFYING = ("PatientID", "IssuerOfPatientID")
_SIDES: dict[tuple[Eye, ...], str] = {
    (): "", (Eye.RIGHT,): "OD right eye ", (Eye.LEFT,): "OS left eye ", tuple(Eye): "OU both eyes ",
}  # fmt: skip
_ONE_BYTE = {f"ISO_IR {number}" for number in (100, 101, 109, 110, 126, 127, 138, 144, 148)}
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}
_MOST_NAME_GROUPS, _MOST_NAME_PARTS, _LONGEST_NAME = 3, 5, 64


def clean_source(header: Dataset) -> Dataset:
    """What our objects may copy from their source: no private tag, and each description valid."""
    source = Dataset()
    source.file_meta = FileMetaDataset()
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    # In its own character set, a value keeps its bytes, and so its length.
    stated = text(header, "SpecificCharacterSet") or "ISO_IR 100"
    source.SpecificCharacterSet = stated if stated in _ONE_BYTE else "ISO_IR 192"
    source.Modality = "OPT"
    for keyword in _UIDS:
        setattr(source, keyword, text(header, keyword))
    for keyword in _ALWAYS + _IF_GIVEN:
        value = text(header, keyword)
        value = value if keyword in _IDENTIFYING else sanitize_value(keyword, value)
        if value or keyword in _ALWAYS:
            setattr(source, keyword, value)
    return source


def item(**attributes: Any) -> Dataset:
    made = Dataset()
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def citing(source: Dataset) -> Dataset:
    return item(
        ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID
    )


def new_object(source: Dataset, sop_class: str, modality: str, series: dict[str, Any]) -> Dataset:
    """For a class that highdicom has no constructor for."""
    made = SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_class_uid=sop_class,
        modality=modality,
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        specific_character_set=source.SpecificCharacterSet,
        coding_schemes=codes.coding_schemes(),
        **series,
    )
    made.copy_patient_and_study_information(source)
    return made


def new_series(number: int, kind: str, *eyes: Eye) -> dict[str, Any]:
    """The arguments that every highdicom constructor shares."""
    side = _SIDES[eyes]  # comes first, since a viewer's list shows only the first words
    return {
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


def sanitize_value(keyword: str, value: str) -> str:
    """The value in today's spelling, cut to length, or else empty."""
    vr, value = (
        dictionary_VR(keyword),
        re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value).replace("\\", "/"),
    )
    if keyword == "PatientSex":
        return _SEXES.get(value.upper(), "")
    if vr == "PN":
        return _valid_name(value)
    if vr == "DA":
        return day.isoformat().replace("-", "") if (day := as_date(value)) else ""
    value = value.replace(":", "") if vr == "TM" else value
    # Cut short, an accession number or a UID could be that of something else.
    if keyword != "AccessionNumber" and vr != "UI":
        value = _cut(value, MAX_VALUE_LEN.get(vr))
    try:
        validate_value(vr, value, config.RAISE)
        if vr == "TM" and value:
            time.fromisoformat(value)
    except ValueError:
        return ""
    return value


def _valid_name(value: str) -> str:
    groups = []
    for group in value.split("=")[:_MOST_NAME_GROUPS]:
        *parts, rest = group.split("^", _MOST_NAME_PARTS - 1)
        groups.append("^".join([*parts, rest.replace("^", " ").rstrip()]))
    name = "=".join(groups)
    return _cut(name, _LONGEST_NAME) if max(map(len, groups)) > _LONGEST_NAME else name


def _cut(value: str, most: int | None) -> str:
    """By bytes, as many readers count."""
    return value.encode()[:most].decode(errors="ignore")
