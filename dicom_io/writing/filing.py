"""File an object under its source's patient and study, and say who made it."""

from importlib.metadata import version
from typing import Any

from highdicom import UID
from pydicom import Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, MAX_VALUE_LEN, TM, validate_value

from ai.anatomy import Eye
from dicom_io.reading.header import text

PRODUCT = "octopacs"
VERSION = version(PRODUCT)

# Type 2: present in our objects even when empty.
_ALWAYS = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_IF_GIVEN = ("IssuerOfPatientID", "StudyDescription", "Manufacturer", "ManufacturerModelName")
_UIDS = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
# A PACS matches on these, so they are copied even when they break the rules.
_IDENTIFYING = ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber")


def clean_source(header: Dataset) -> Dataset:
    """What our objects may copy from their source: no private tag, and no invalid description."""
    source = Dataset()
    source.file_meta = FileMetaDataset()
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    source.SpecificCharacterSet = "ISO_IR 192"
    source.Modality = "OPT"
    for keyword in _UIDS:
        setattr(source, keyword, header[keyword].value)
    for keyword in _ALWAYS + _IF_GIVEN:
        value = text(header, keyword)
        value = value if keyword in _IDENTIFYING else _valid(keyword, value)
        value = (
            value.replace("\\", "/") if keyword == "PatientName" else value
        )  # or it is two names
        if value or keyword in _ALWAYS:
            setattr(source, keyword, value)
    return source


def new_series(number: int, kind: str, eye: Eye | None) -> dict[str, Any]:
    """The arguments that every highdicom constructor shares."""
    side = f", {eye.name.lower()} eye" if eye else ""
    return {
        "series_instance_uid": UID(),
        "sop_instance_uid": UID(),
        "series_number": number,
        "instance_number": 1,
        "series_description": f"{PRODUCT} {kind}{side} (automated, research)",
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": VERSION,
        "device_serial_number": "none",
        "content_qualification": "RESEARCH",
    }


def _valid(keyword: str, value: str) -> str:
    """The value in today's spelling, cut to length, or else empty."""
    vr = dictionary_VR(keyword)
    if keyword == "PatientSex":
        return value.upper() if value.upper() in ("M", "F", "O") else ""
    if vr in ("DA", "TM"):
        value = value.translate(str.maketrans("", "", ".-/" if vr == "DA" else ":"))
    value = value.replace("\\", "/")[: MAX_VALUE_LEN.get(vr)]
    try:
        validate_value(vr, value, config.RAISE)
        if vr in ("DA", "TM"):
            (DA if vr == "DA" else TM)(value)
    except ValueError:
        return ""
    return value
