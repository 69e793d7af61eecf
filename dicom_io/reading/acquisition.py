"""A scan's patient, eye, time, device and protocol, by which eyes and visits are matched."""

import re
from contextlib import suppress
from datetime import date, datetime, time

from pydantic import BaseModel
from pydicom import Dataset

from ai.core.anatomy import Eye
from ai.core.volume import Volume
from dicom_io.reading.header import as_date, per_frame, read_eye, text

MAX_AGE = 115  # years; devices write 1900-01-01 for an unknown birth date


class Reference(BaseModel, frozen=True):
    """The four UIDs by which one DICOM object references another."""

    study_uid: str
    series_uid: str
    class_uid: str
    instance_uid: str

    @classmethod
    def to(cls, header: Dataset) -> "Reference":
        """Return a reference to the object that has this header."""
        return cls(
            study_uid=text(header, "StudyInstanceUID"),
            series_uid=text(header, "SeriesInstanceUID"),
            class_uid=text(header, "SOPClassUID"),
            instance_uid=text(header, "SOPInstanceUID"),
        )

    def as_dataset(self) -> Dataset:
        dataset = Dataset()
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = self.study_uid, self.series_uid
        dataset.SOPClassUID, dataset.SOPInstanceUID = self.class_uid, self.instance_uid
        return dataset


class Protocol(BaseModel, frozen=True):
    """A raster's number of B-scans and A-scans (columns), and its size and angle on the retina.

    A ring has one B-scan, and its diameter as both width and height.
    """

    bscans: int
    columns: int
    width_mm: float
    height_mm: float
    angle_deg: float
    is_ring: bool = False

    @classmethod
    def of(cls, volume: Volume) -> "Protocol":
        (count, _, columns), raster = volume.bscans.shape, volume.raster
        if volume.circles:
            mm = volume.circles[0].diameter_mm
            return cls(
                bscans=1, columns=columns, width_mm=mm, height_mm=mm, angle_deg=0, is_ring=True
            )
        return cls(
            bscans=count,
            columns=columns,
            width_mm=columns * raster.lateral_mm,
            height_mm=count * raster.between_mm,
            angle_deg=raster.angle_deg,
        )


class Acquisition(BaseModel, frozen=True):
    """The header values that decide which scans can be compared with each other."""

    source: Reference
    patient_id: str
    issuer: str
    birth_date: date | None
    sex: str
    eye: Eye
    study_date: date | None
    taken: datetime | None  # by the device's clock; midnight if only the day is known
    device: tuple[str, str, str]  # manufacturer, model and serial number
    protocol: Protocol

    @property
    def day(self) -> date | None:
        return self.taken and self.taken.date()


def read_acquisition(header: Dataset, volume: Volume, sender: str = "") -> Acquisition:
    """Read the acquisition from the header of a scan that `read_scan` accepts.

    `sender` identifies a device that gives neither a serial number nor a station name.
    """
    return Acquisition(
        source=Reference.to(header),
        patient_id=text(header, "PatientID"),
        issuer=text(header, "IssuerOfPatientID"),
        birth_date=as_date(text(header, "PatientBirthDate")),
        sex=text(header, "PatientSex").upper(),
        eye=read_eye(header),
        study_date=as_date(text(header, "StudyDate")),
        taken=time_taken(header),
        device=(
            text(header, "Manufacturer"),
            text(header, "ManufacturerModelName"),
            text(header, "DeviceSerialNumber") or text(header, "StationName") or sender,
        ),
        protocol=Protocol.of(volume),
    )


def age_at_scan(header: Dataset) -> float | None:
    """Return the patient's age in years, or None if the header's dates give no plausible one."""
    taken = time_taken(header)
    return age_on(as_date(text(header, "PatientBirthDate")), taken.date() if taken else None)


def age_on(born: date | None, day: date | None) -> float | None:
    """Return the age in years on a day, or None if the two dates give no plausible one."""
    years = (day - born).days / 365.25 if born and day else 0
    return round(years, 1) if 0 < years < MAX_AGE else None


def time_taken(header: Dataset) -> datetime | None:
    """Return the acquisition time by the device's clock, or None if the header has no date.

    Series Date and Content Date count only if they equal Study Date, because an export may set them
    to the day of the export.
    """
    first_frame = per_frame(header, "FrameContentSequence", "FrameAcquisitionDateTime")[0]
    stated = [text(header, "AcquisitionDateTime"), str(first_frame or "")]
    for kind in ("Acquisition", "Series", "Content", "Study"):
        day = as_date(text(header, f"{kind}Date"))
        if day and (kind == "Acquisition" or day == as_date(text(header, "StudyDate"))):
            stated.append(f"{day:%Y%m%d}{text(header, f'{kind}Time').replace(':', '')}")
    found = (re.match(r"\d{8,14}", each) for each in stated)
    moments = [moment for each in found if each and (moment := _parse_datetime(each[0]))]
    timed = (
        each for each in moments if each.date() == moments[0].date() and each.time() != time.min
    )
    return next(timed, moments[0]) if moments else None


def _parse_datetime(digits: str) -> datetime | None:
    """Parse YYYYMMDD[HHMMSS]. An invalid time gives midnight, and an invalid date None."""
    with suppress(ValueError):
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:]:0<6}")
    day = as_date(digits)
    return datetime.combine(day, time.min) if day else None
