"""A site's own scans with corrected SEGs, as a set to train on and to evaluate."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

from pydicom import Dataset, uid

from ai.core.anatomy import Layer
from ai.core.errors import UserError
from ai.datasets.example import Example
from ai.datasets.label_map import read_label_map
from ai.datasets.readers import Reader
from dicom_io.core.errors import ReadError
from dicom_io.reading.files import read_header
from dicom_io.reading.header import pixel_spacing, text
from dicom_io.reading.media import files_at, is_vol
from dicom_io.reading.pixels import read_frames
from dicom_io.reading.scan import read_scan, read_tomogram_header
from dicom_io.seg.parsing import read_segments, sources_of

_PARTS = ("train", "test")
_SEG_CLASSES = (uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")  # the second: label maps


def split(folder: Path) -> tuple[list[str], list[str]]:
    """A person is a folder, so that no patient ID need stand in a recipe or a model card."""
    folders = _people(folder)
    owners: dict[str, Path] = {}
    for inside in folders.values():
        for header in _headers(inside).values():
            patient = text(header, "PatientID") or header.SOPInstanceUID
            if owners.setdefault(patient, inside) != inside:
                raise UserError(
                    f"{owners[patient]} and {inside} hold the same patient ID or the same scan. "
                    "Give each person one folder and an ID of their own."
                )
    train, test = ([n for n, f in folders.items() if f.parent.name.lower() == p] for p in _PARTS)
    return train, test


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    folders = _people(folder)
    for person in people:
        inside = folders[person]
        pairs = _pairs(inside)
        if not pairs:
            raise UserError(f"{inside} holds no SEG.")
        for scan, seg in pairs.items():
            yield from _read_pair(person, scan, seg)


READER = Reader("The site's own scans and corrected SEGs", split, examples)


def _people(folder: Path) -> dict[str, Path]:
    parts = [path for path in folder.iterdir() if path.name.lower() in _PARTS]
    found = sorted(path for part in parts for path in part.glob("[!.]*") if path.is_dir())
    if not found:
        raise UserError(f"{folder} needs a folder for each person, under train/ or test/.")
    if len({path.name.casefold() for path in found}) < len(found):
        raise UserError(f"In {folder}, a person has a folder under both train/ and test/.")
    return {path.name: path for path in found}


def _headers(inside: Path) -> dict[Path, Dataset]:
    headers = {}
    for path in filterfalse(is_vol, files_at(inside)):
        with _naming(path):
            headers[path] = read_header(path)
    return headers


def _pairs(inside: Path) -> dict[Path, Path]:
    headers = _headers(inside)
    pairs: dict[Path, Path] = {}
    paths = {header.SOPInstanceUID: path for path, header in headers.items()}
    for seg in (path for path, header in headers.items() if header.SOPClassUID in _SEG_CLASSES):
        scans = [paths[source] for source in sources_of(headers[seg]) if source in paths]
        if len(scans) != 1:
            raise UserError(f"{seg} does not refer to exactly one scan in {inside}.")
        if pairs.setdefault(scans[0], seg) != seg:
            raise UserError(f"{pairs[scans[0]]} and {seg} label one scan: keep the corrected one.")
    return pairs


def _read_pair(person: str, scan: Path, seg: Path) -> Iterator[Example]:
    with _naming(scan):
        header = read_tomogram_header(scan)
        frames, spacing = read_frames(scan, header), pixel_spacing(header)
    with _naming(seg):
        painted = read_segments(seg, header)
    try:
        order = read_scan(scan).placement.order.tolist()
        stack = frames[order]
        places = [(stack, order.index(n)) for n in range(len(frames))]
    except ReadError:  # no raster, so no B-scan has neighbours
        places = [(frame[None], 0) for frame in frames]
    has_layers = bool(painted.segments & set(Layer))
    for labels, place, (axial_mm, lateral_mm) in zip(painted.labels, places, spacing, strict=True):
        if labels.any():
            bounds, fluid = read_label_map(labels, painted.segments)
            yield Example(person, *place, axial_mm, lateral_mm, *bounds, fluid, has_layers)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ReadError as reason:
        raise UserError(f"{path}: {reason}") from reason
