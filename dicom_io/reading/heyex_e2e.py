"""Read the scans in a Heidelberg .e2e export, with eyepy.

The format places B-scans in degrees. eyepy's lateral spacing is that of an average eye, and its
birth date is not decoded, so neither is used. Nor are its pixel values: see `_reflectivity`.
"""

from copy import copy
from datetime import datetime
from functools import partial
from pathlib import Path
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicom_io.reading import heyex
from dicom_io.reading.demographics import Demographics, parse_sex
from dicom_io.reading.exports import (
    ANONYMOUS,
    Bscans,
    Export,
    Geometry,
    not_whole,
    parsing,
    stack_frames,
)
from dicom_io.reading.header import EYES

_FORMAT = "Heidelberg .e2e export"
_PATIENT, _LATERALITY, _BSCAN_METADATA, _IMAGE = 9, 11, 10004, 1 << 30  # types of record
_BSCAN_IMAGE, _IMAGE_HEADER = 0x02200201, Struct("<4xI4x2I")  # its type, rows and columns
_NO_DATE = "1601-01-01"


def list_e2e(path: Path) -> list[Export]:
    """List each series of the file, which may be of several eyes, visits and patients."""
    from eyepy.io.he import HeE2eReader  # eyepy takes half a second to import
    from eyepy.io.he.e2e_format import header_format, version_format

    with parsing(_FORMAT):
        with path.open("rb") as file:
            version_format.parse_stream(file)
            last_directory = header_format.parse_stream(file).current
        with HeE2eReader(path) as reader:
            # eyepy stops without a word at the end of a truncated file.
            folders = reader.file_hierarchy.all_folders
            last = max([last_directory, *(each.start + each.size for each in folders)])
            if last > path.stat().st_size or not reader.series:
                raise not_whole(_FORMAT)
            return [
                Export(partial(_load, reader, each), _patient(each), _taken(each), heyex.SPECTRALIS)
                for each in reader.series
            ]


def _patient(series: Any) -> Demographics:
    if not (records := series.patient.folders.get(_PATIENT)):
        return ANONYMOUS
    who = records[0].data
    name = f"{who.surname}^{who.firstname}".strip("^")
    return Demographics(patient_id=who.patient_id.strip(), name=name, sex=parse_sex(who.sex))


def _taken(series: Any) -> datetime | None:
    first = next(iter(_slices(series)), None)
    when = first.get_meta()["acquisitionTime"] if first else _NO_DATE
    return None if when.startswith(_NO_DATE) else heyex.local_time(datetime.fromisoformat(when))


def _slices(series: Any) -> list[Any]:
    return [each for _, each in sorted(series.slices.items()) if _BSCAN_METADATA in each.folders]


def _reflectivity(bscan: Any) -> NDArray[np.float32]:
    """Decode a B-scan, whose pixels are floats with no sign, 6 bits of exponent and 10 of mantissa.

    eyepy 0.21 reads the mantissa's bits backwards, which adds noise of up to 20 grey levels.
    """
    # A record keeps what it has read, so a copy is read. Its `data` would decode the image too.
    images = (copy(each).get_bytes() for each in bscan.folders[_IMAGE])
    image = next(each for each in images if _IMAGE_HEADER.unpack_from(each)[0] == _BSCAN_IMAGE)
    _, *shape = _IMAGE_HEADER.unpack_from(image)
    bits = np.frombuffer(image, "<u2", shape[0] * shape[1], _IMAGE_HEADER.size)
    mantissa, exponent = (bits & 1023).astype(np.float32), (bits >> 10).astype(np.int32)
    return np.asarray(np.ldexp(1 + mantissa / 1024, exponent - 63).reshape(shape))


def _load(reader: Any, series: Any) -> Bscans:
    with parsing(_FORMAT), reader:  # this opens the file again, and keeps its index
        if not (slices := _slices(series)):
            raise heyex.no_bscans()
        metadata = [each.get_meta() for each in slices]
        if len(slices) < metadata[0]["n_bscans"]:
            raise not_whole(_FORMAT)
        frames = stack_frames((heyex.to_gray(_reflectivity(each)) for each in slices), len(slices))
        sides = series.folders.get(_LATERALITY)
        eye = EYES.get(sides[0].data.laterality.name) if sides else None
    geometry, pattern = (
        Geometry(eye=eye, axial_mm=metadata[0]["scale_y"]),
        metadata[0]["scan_pattern"],
    )
    if pattern == heyex.CIRCLE:  # what a circle's two points stand for is not known in this format
        return Bscans(frames, geometry, circles=len(frames))
    if pattern == heyex.RADIAL:
        return Bscans(frames, geometry, not_analyzable=heyex.NOT_A_RASTER)
    ends = heyex.fundus_ends([(*each["start_pos"], *each["end_pos"]) for each in metadata])
    return Bscans(frames, geometry, ends, ends_in_mm=False)
