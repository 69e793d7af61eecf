"""Read a HEYEX XML export: an .xml file beside a picture of each B-scan.

eyepy's table says where each B-scan's values are. Its reader is not used, since that joins all of
a file's series, takes any eye but "R" for the left, and gives a follow-up its baseline's date.
"""

import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading import heyex
from dicom_io.reading.demographics import Demographics, parse_sex
from dicom_io.reading.exports import Bscans, Export, Geometry, check_file_size, not_whole, parsing
from dicom_io.reading.header import EYES
from dicom_io.reading.images import is_jpeg, read_pictures

_FORMAT = "HEYEX XML export"
_ENDS = ("start_x", "start_y", "end_x", "end_y")


def is_heyex_xml(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<HEDX" in file.read(1024)


def pictures_of(path: Path) -> list[Path]:
    """List the pictures that an export names, without parsing all of its XML."""
    check_file_size(path)
    urls = re.findall(r"<ExamURL>([^<]+)<", path.read_text("utf-8", "replace"))
    return [_beside(path, url) for url in urls]


def list_xml(path: Path) -> list[Export]:
    """List each series of the export."""
    with parsing(_FORMAT):
        root = ElementTree.fromstring(path.read_text("utf-8-sig", "replace"))
        exports = [
            Export(
                partial(_load, path, series),
                _patient(patient),
                _taken(study, series),
                heyex.SPECTRALIS,
            )
            for patient in root.iterfind("BODY/Patient")
            for study in patient.iterfind("Study")
            for series in study.iterfind("Series")
        ]
    if not exports:
        raise not_whole(_FORMAT)
    return exports


def _beside(path: Path, url: str) -> Path:
    return path.parent / PureWindowsPath(url.strip()).name


def _patient(patient: Element) -> Demographics:
    born = _moment(patient.find("Birthdate/Date"))
    return Demographics(
        patient_id=patient.findtext("PatientID", "").strip(),
        name="^".join(patient.findtext(part, "") for part in ("LastName", "FirstNames")).strip("^"),
        birth_date=born.date() if born else None,
        sex=parse_sex(patient.findtext("Sex", "")),
    )


def _taken(study: Element, series: Element) -> datetime | None:
    time = series.find("Image/AcquisitionTime/Time")
    return _moment(series.find("ExamDate/Date"), time) or _moment(
        study.find("StudyDate/Date"), time
    )


def _moment(day: Element | None, time: Element | None = None) -> datetime | None:
    if day is None:
        return None
    parts = [day.findtext(name, "") for name in ("Year", "Month", "Day")]
    parts += [] if time is None else [time.findtext(e, "0") for e in ("Hour", "Minute", "Second")]
    with suppress(ValueError):
        return datetime(*(int(float(each)) for each in parts))  # type: ignore[arg-type] # noqa: DTZ001
    return None


def _load(path: Path, series: Element) -> Bscans:
    from eyepy.io.he.xml_reader import xml_bscan_format, xml_format

    if not (images := series.findall(".//ImageType[Type='OCT']..")):
        raise heyex.no_bscans()
    files = [_beside(path, each.findtext("ImageData/ExamURL", "")) for each in images]
    if lost := sum(not file.is_file() for file in files):
        raise UnreadableError(
            ReasonCode.DAMAGED, f"{lost} of the export's {len(files)} B-scans are not beside it."
        )
    with parsing(_FORMAT):
        axial, lateral = (
            f(series.findall(at)) for at, f in map(xml_format.get, ("scale_y", "scale_x"))
        )
        points = [
            tuple(read(each.findall(at)) for at, read in map(xml_bscan_format.get, _ENDS))
            for each in images
        ]
    eye = EYES.get(series.findtext("Laterality", "").strip().upper())
    geometry = Geometry(eye=eye, axial_mm=axial, lateral_mm=lateral)
    bscans = partial(Bscans, read_pictures(files), geometry, lossy=is_jpeg(files[0]))
    is_placed = not any(None in each for each in points)
    if len(files) == 1 and "circ" in series.findtext("Type", "").casefold():
        return bscans(circles=1)
    if is_placed:
        return bscans(heyex.fundus_ends(points))
    return bscans(not_analyzable=heyex.NOT_A_RASTER)
