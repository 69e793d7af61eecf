"""Whose eye a scan shows, and when, on what and how it was taken: all that pairing goes by."""

import math
import re
from contextlib import suppress
from datetime import date

from pydantic import BaseModel
from pydicom import Dataset

from ai.anatomy import Eye
from dicom_io.reading.geometry import read_raster
from dicom_io.reading.header import frame_count, per_frame, read_eye, text

# A device scales its millimetres by each eye's focus, and tilts a raster to each eye's disc.
_SAME_SIZE, _SAME_ANGLE_DEG = 0.15, 30


class Reference(BaseModel, frozen=True):
    """A DICOM object, as another one cites it."""

    study_uid: str
    series_uid: str
    class_uid: str
    instance_uid: str

    @classmethod
    def to(cls, header: Dataset) -> "Reference":
        return cls(
            study_uid=text(header, "StudyInstanceUID"),
            series_uid=text(header, "SeriesInstanceUID"),
            class_uid=text(header, "SOPClassUID"),
            instance_uid=text(header, "SOPInstanceUID"),
        )

    def as_dataset(self) -> Dataset:
        cited = Dataset()
        cited.StudyInstanceUID, cited.SeriesInstanceUID = self.study_uid, self.series_uid
        cited.SOPClassUID, cited.SOPInstanceUID = self.class_uid, self.instance_uid
        return cited


class Protocol(BaseModel, frozen=True):
    bscans: int
    columns: int
    width_mm: float
    height_mm: float
    angle_deg: float

    def matches(self, other: "Protocol") -> bool:
        return (
            self.columns == other.columns
            and abs(self.bscans - other.bscans) <= 1  # a Spectralis "61-line" scan can have 60
            and math.isclose(self.width_mm, other.width_mm, rel_tol=_SAME_SIZE)
            and math.isclose(self.height_mm, other.height_mm, rel_tol=_SAME_SIZE)
            and abs((self.angle_deg - other.angle_deg + 90) % 180 - 90) <= _SAME_ANGLE_DEG
        )


class Acquisition(BaseModel, frozen=True):
    source: Reference
    patient_id: str
    issuer: str
    birth_date: date | None
    eye: Eye
    study_date: date | None
    taken: str  # YYYYMMDDHHMMSS, as far as it is known
    device: tuple[str, str, str]  # maker, model and serial number
    protocol: Protocol

    @property
    def day(self) -> date | None:
        """A study can stay open for days, so the scan's own date counts if it is the later."""
        return max(filter(None, (self.study_date, _date(self.taken))), default=None)

    def is_comparable_with(self, other: "Acquisition") -> bool:
        """Of the same patient, on the same device and with the same protocol."""
        births = {self.birth_date, other.birth_date} - {None}
        return (
            bool(self.patient_id)
            and (self.patient_id, self.issuer) == (other.patient_id, other.issuer)
            and len(births) < 2  # a stand-in ID is often shared
            and self.device == other.device
            and self.protocol.matches(other.protocol)
        )

    def is_at_visit_of(self, other: "Acquisition") -> bool:
        """Some devices make a study for each eye, so a visit is a day. Without one, a study."""
        if self.day is None and other.day is None:
            return self.source.study_uid == other.source.study_uid
        return (self.study_date, self.day) == (other.study_date, other.day)


def read_acquisition(header: Dataset, sender: str = "") -> Acquisition:
    """Of a raster that read_scan accepts. `sender` tells apart devices without a serial number."""
    eye = read_eye(header)
    raster, count = read_raster(header, eye)[0], frame_count(header)
    return Acquisition(
        source=Reference.to(header),
        patient_id=text(header, "PatientID"),
        issuer=text(header, "IssuerOfPatientID"),
        birth_date=_date(text(header, "PatientBirthDate")),
        eye=eye,
        study_date=_date(text(header, "StudyDate")),
        taken=_taken(header),
        device=(
            text(header, "Manufacturer"),
            text(header, "ManufacturerModelName"),
            text(header, "DeviceSerialNumber") or text(header, "StationName") or sender,
        ),
        protocol=Protocol(
            bscans=count,
            columns=header.Columns,
            width_mm=header.Columns * raster.lateral_mm,
            height_mm=count * raster.between_mm,
            angle_deg=raster.angle_deg,
        ),
    )


def _taken(header: Dataset) -> str:
    """Series and Content Date count only on the study's day: an export may set them to its own."""
    first_frame = per_frame(header, "FrameContentSequence", "FrameAcquisitionDateTime")[0]
    stated = [text(header, "AcquisitionDateTime"), str(first_frame or "")]
    for kind in ("Acquisition", "Series", "Content", "Study"):
        day = _date(text(header, f"{kind}Date"))
        if day and (kind == "Acquisition" or day == _date(text(header, "StudyDate"))):
            stated.append(f"{day:%Y%m%d}{text(header, f'{kind}Time').replace(':', '')}")
    found = (re.match(r"\d{8,14}", each) for each in stated)
    return next((each[0].ljust(14, "0") for each in found if each and _date(each[0])), "")


def _date(value: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(re.sub(r"[./-]", "", value)[:8])
    return None
