"""Convert a scan from another format to Ophthalmic Tomography (OPT), which a SEG can reference."""

import hashlib
from datetime import time

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from ai.core.anatomy import Eye
from dicom_io.core.product import PRODUCT
from dicom_io.reading.exports import Bscans, Export
from dicom_io.writing.attributes import coded, item, sanitize_value
from dicom_io.writing.tomogram import decimals, make_conformant, new_tomogram

_CIRCLE = Code("128284", "DCM", "Circle B-scan pattern")
_LOCALIZER = Code("121311", "DCM", "Localizer")
_LOCALIZER_PIXEL_MM = 0.01


def convert(export: Export, bscans: Bscans, visit: str = "") -> Dataset:
    """Build a conformant OPT object, in the file's own order, from B-scans that are `complete`.

    The UIDs are deterministic: a scan always gets the same, and a patient's scans of one day, or
    else of one `visit`, share a study.
    """
    eye, who, taken = bscans.geometry.eye, export.patient, export.taken
    assert eye is not None
    scan = new_tomogram(bscans.frames, eye, "")
    content = f"{hashlib.sha256(scan.PixelData).hexdigest()} {bscans.geometry!r} {who!r} {taken}"
    content += f" {None if bscans.ends is None else bscans.ends.round(6).tolist()} {visit}"
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(scan, keyword, uid.generate_uid(entropy_srcs=[keyword, content]))
    day = taken.date() if taken else visit
    born = f"{who.birth_date} 00:00:00" if who.birth_date else None
    study = f"{who.patient_id} {born} {day}" if who.patient_id and day else content
    scan.StudyInstanceUID = export.study_uid or uid.generate_uid(entropy_srcs=["study", study])
    # The reader withholds superior and inferior for a derived scan without frame locations.
    scan.ImageType = ["ORIGINAL" if bscans.knows_up else "DERIVED", "SECONDARY"]
    _add_geometry(scan, bscans, eye)
    _add_time(scan, export)
    make_conformant(scan, taken.tzinfo if taken else None)
    manufacturer, model, serial = export.device
    kind = "Circle, converted" if bscans.circles else "Converted"
    texts = {
        "PatientID": who.patient_id,
        "PatientName": who.name,
        "PatientBirthDate": str(who.birth_date or ""),
        "PatientSex": who.sex,
        "Manufacturer": manufacturer or "unknown",
        "ManufacturerModelName": model or "unknown",
        "DeviceSerialNumber": serial or "unknown",
        "SeriesDescription": f"{kind} by {PRODUCT}",
    } | ({"IssuerOfPatientID": who.issuer} if who.issuer else {})
    scan.SpecificCharacterSet = "ISO_IR 192"
    scan.update(item(**{key: sanitize_value(key, value) for key, value in texts.items()}))
    if bscans.lossy:
        scan.LossyImageCompression = "01"
    return scan


def _add_time(scan: Dataset, export: Export) -> None:
    if not (taken := export.taken):
        return
    scan.StudyDate = scan.AcquisitionDateTime = f"{taken:%Y%m%d}"
    if taken.tzinfo or taken.time() != time.min:
        scan.StudyTime, scan.AcquisitionDateTime = f"{taken:%H%M%S}", f"{taken:%Y%m%d%H%M%S}"
    if taken.tzinfo:
        scan.TimezoneOffsetFromUTC = f"{taken:%z}"[:5]


def _add_geometry(scan: Dataset, bscans: Bscans, eye: Eye) -> None:
    """Add the functional groups: patient positions for lines, frame locations among circles."""
    geometry, ends, (count, _, columns) = bscans.geometry, bscans.ends, bscans.frames.shape
    scan.SharedFunctionalGroupsSequence = [shared := Dataset()]
    scan.PerFrameFunctionalGroupsSequence = frames = [Dataset() for _ in range(count)]

    def measures(lateral_mm: float | None) -> list[Dataset]:
        return [item(PixelSpacing=[f"{mm:.8g}" for mm in (geometry.axial_mm, lateral_mm)])]

    if bscans.circles == count:
        scan.ScanPatternTypeCodeSequence = coded(_CIRCLE)
    if ends is None or not bscans.circles:
        shared.PixelMeasuresSequence = measures(geometry.lateral_mm)
    if ends is not None and not bscans.circles:
        _add_positions(shared, frames, ends)
        return
    # A scan without positions must name a localizer. That is not converted, nor needed to read it.
    photo = {
        "ReferencedSOPClassUID": uid.OphthalmicPhotography8BitImageStorage,
        "ReferencedSOPInstanceUID": uid.generate_uid(entropy_srcs=["photo", scan.SOPInstanceUID]),
        "PurposeOfReferenceCodeSequence": coded(_LOCALIZER),
    }
    shared.ReferencedImageSequence = [item(**photo)]
    if ends is None:
        return
    for n, (frame, (start, end)) in enumerate(zip(frames, ends, strict=True)):
        is_circle = n >= count - bscans.circles
        points = _circle(start, end, columns, eye) if is_circle else np.array([start, end])
        length_mm = np.hypot(*(start - end)) * (2 * np.pi if is_circle else 1)
        frame.PixelMeasuresSequence = measures(length_mm / columns)
        location = item(
            **photo,
            OphthalmicImageOrientation="NONLINEAR" if is_circle else "LINEAR",
            ReferenceCoordinates=(points[:, ::-1] * (-1, 1) / _LOCALIZER_PIXEL_MM).ravel().tolist(),
        )
        frame.OphthalmicFrameLocationSequence = [location]


def _add_positions(shared: Dataset, frames: list[Dataset], ends: NDArray[np.float64]) -> None:
    # Centre the positions: the reader takes those that count up from 0 for placeholders.
    ends = ends - ends.mean((0, 1))
    if len(ends) > 1 and (step_mm := np.hypot(*np.diff(ends[:, 0], axis=0).T).mean()):
        shared.PixelMeasuresSequence[0].SliceThickness = decimals(step_mm)
    for frame, (start, end) in zip(frames, ends, strict=True):
        x, z = (end - start) / np.hypot(*(end - start))
        frame.PlanePositionSequence = [item(ImagePositionPatient=decimals(start[0], 0, start[1]))]
        frame.PlaneOrientationSequence = [item(ImageOrientationPatient=decimals(x, 0, z, 0, 1, 0))]


def _circle(
    start: NDArray[np.float64], center: NDArray[np.float64], columns: int, eye: Eye
) -> NDArray[np.float64]:
    """Return each A-scan's point on a Spectralis circle. On the fundus, that runs clockwise in a
    right eye and anticlockwise in a left one, so from the temporal side it first goes up.
    """
    turn = np.arange(columns) * 2 * np.pi / columns * (-1 if eye == Eye.RIGHT else 1)
    points = complex(*(start - center)) * np.exp(1j * turn)
    return np.asarray(center + np.column_stack([points.real, points.imag]))
