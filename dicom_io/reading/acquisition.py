"""Whose eye a scan shows, and when, on what and how it was taken: all that pairing goes by."""

import re
from contextlib import suppress
from datetime import date, datetime, time

from pydantic import BaseModel
from pydicom import Dataset

from ai.core.anatomy import Eye
from ai.core.volume import Raster
from dicom_io.reading.header import as_date, frame_count, per_frame, read_eye, text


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


class Acquisition(BaseModel, frozen=True):
    source: Reference
    patient_id: str
    issuer: str
    birth_date: date | None
    sex: str
    eye: Eye
    study_date: date | None
    taken: datetime | None  # by the device's clock; midnight if only the day is known
    device: tuple[str, str, str]  # maker, model and serial number
    protocol: Protocol

    @property
    def day(self) -> date | None:
        return self.taken and self.taken.date()


def read_acquisition(header: Dataset, raster: Raster, sender: str = "") -> Acquisition:
    """Of a raster that read_scan accepts. `sender` tells apart devices without a serial number."""
    eye, count = read_eye(header), frame_count(header)
    return Acquisition(
        source=Reference.to(header),
        patient_id=text(header, "PatientID"),
        issuer=text(header, "IssuerOfPatientID"),
        birth_date=as_date(text(header, "PatientBirthDate")),
        sex=text(header, "PatientSex").upper(),
        eye=eye,
        study_date=as_date(text(header, "StudyDate")),
        taken=time_taken(header),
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


def time_taken(header: Dataset) -> datetime | None:
    """Series and Content Date count only on the study's day: an export may set them to its own."""
    first_frame = per_frame(header, "FrameContentSequence", "FrameAcquisitionDateTime")[0]
    stated = [text(header, "AcquisitionDateTime"), str(first_frame or "")]
    for kind in ("Acquisition", "Series", "Content", "Study"):
        day = as_date(text(header, f"{kind}Date"))
        if day and (kind == "Acquisition" or day == as_date(text(header, "StudyDate"))):
            stated.append(f"{day:%Y%m%d}{text(header, f'{kind}Time').replace(':', '')}")
    found = (re.match(r"\d{8,14}", each) for each in stated)
    moments = [moment for each in found if each and (moment := _moment(each[0]))]
    timed = (
        each for each in moments if each.date() == moments[0].date() and each.time() != time.min
    )
    return next(timed, moments[0]) if moments else None


def _moment(digits: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:]:0<6}")
    day = as_date(digits)
    return datetime.combine(day, time.min) if day else None
