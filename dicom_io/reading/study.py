"""Look among a study's other objects for a scan's localizer, and for parts of a split cube."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from dicom_io.core.errors import NotAnalyzableError, ReadError, UnreadableError
from dicom_io.reading import lines
from dicom_io.reading.files import read_header
from dicom_io.reading.header import frame_count, numbers, stated_eyes, text
from dicom_io.reading.localizer import Localizer, localizer_uid
from dicom_io.reading.stack import ALIGNED_MM, Lines, build_stack

# The classes that can change how a scan is read: other parts of its cube, and its localizer.
STUDY_CLASSES = (
    uid.OphthalmicTomographyImageStorage,
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
)
_SEND_WHOLE = "Set the device to send each cube as one multi-frame object."
_SPLIT = f"The object is one part of a cube that is split over several. {_SEND_WHOLE}"


@dataclass(frozen=True)
class StudyObject:
    """The file and UIDs of one object in a scan's study."""

    path: Path
    class_uid: str
    instance_uid: str


Study = Sequence[StudyObject]


def may_affect_other_scans(header: Dataset) -> bool:
    """Whether an object could be another scan's localizer, or part of the same split cube."""
    is_tomogram = header.SOPClassUID == uid.OphthalmicTomographyImageStorage
    return frame_count(header) > 1 if is_tomogram else "Rows" in header


def find_localizer(header: Dataset, study: Study) -> Localizer:
    """Return the scan's localizer, or the defaults if the study has no readable one.

    Raise UnreadableError if it was received but its file has been deleted.
    """
    wanted = localizer_uid(header)
    found = [each for each in study if each.instance_uid == wanted]
    if any(not each.path.exists() for each in found):
        raise UnreadableError(
            ReasonCode.LOCALIZER_DELETED,
            "The localizer came earlier and has been deleted. Send the study again, and reprocess.",
        )
    for photo in _headers(found):
        with suppress(UnreadableError):
            return Localizer.of(photo)
    return Localizer()


def check_not_split(header: Dataset) -> None:
    """Raise NotAnalyzableError if the header shows a single B-scan or one part of a split cube.

    A part could pass for a smaller cube, and its measured volumes would be too small.
    """

    def count(keyword: str) -> int:
        return int(value) if (value := text(header, keyword)).isdigit() else 0

    # Topcon marks a whole cube as part 1 of 1.
    parts = count("InConcatenationTotalNumber") or (2 if header.get("ConcatenationUID") else 1)
    if max(parts, count("InConcatenationNumber"), count("ConcatenationFrameOffsetNumber") + 1) > 1:
        raise NotAnalyzableError(
            ReasonCode.SPLIT_CUBE, f"The object is one part of a concatenation. {_SEND_WHOLE}"
        )
    if frame_count(header) == 1:
        raise NotAnalyzableError(
            ReasonCode.SINGLE_BSCAN,
            "The scan is a single line, or one B-scan of a cube that is split over many objects. "
            "Only macular cubes are analysed, each as one multi-frame object.",
        )
    if min(_stack_positions(header), default=1) > 2:
        raise NotAnalyzableError(ReasonCode.SPLIT_CUBE, _SPLIT)


def check_no_other_part(header: Dataset, study: Study) -> None:
    """Raise NotAnalyzableError if another object of the study is part of the same cube."""
    tomograms = (
        each
        for each in study
        if each.class_uid == header.SOPClassUID and each.instance_uid != header.SOPInstanceUID
    )
    if any(_is_same_cube(header, other) for other in _headers(tomograms)):
        raise NotAnalyzableError(ReasonCode.SPLIT_CUBE, _SPLIT)


def _is_same_cube(header: Dataset, other: Dataset) -> bool:
    """Whether `other` extends this raster or fills its gaps. A repeat scan does neither."""
    one_series = text(header, "SeriesInstanceUID") == text(other, "SeriesInstanceUID")
    with suppress(ReadError):
        key = _cube_key(header)
        if frame_count(other) == 1 or key != _cube_key(other) or not (one_series or any(key[:2])):
            return False
        positions, other_positions = _stack_positions(header), _stack_positions(other)
        if positions and other_positions and min(other_positions) > max(positions):
            return True
        one, two = (
            lines.on_localizer(each, Localizer()) or lines.in_patient(each)
            for each in (header, other)
        )
        return bool(
            one and two and (_side_by_side(one, two) or (one_series and _interleave(one, two)))
        )
    return False


def _side_by_side(one: Lines, two: Lines) -> bool:
    """Whether two parallel rasters lie side by side, with at most one line in common."""
    along = one.directions[0]
    if (
        along @ two.directions[0] < 0.999
        or abs((one.starts[0] - two.starts[0]) @ along) > ALIGNED_MM
    ):
        return False
    first, second = sorted((np.sort(e.starts @ (-along[1], along[0])) for e in (one, two)), key=min)
    return bool(second[0] > first[-2:].mean())


def _interleave(one: Lines, two: Lines) -> bool:
    """Whether the lines of two rasters together form one even raster."""
    with suppress(NotAnalyzableError):
        starts = np.vstack([one.starts, two.starts])
        build_stack(Lines(starts, np.vstack([one.directions, two.directions])), Eye.RIGHT)
        return True
    return False


def _cube_key(header: Dataset) -> tuple[object, ...]:
    """Return the values that all parts of one cube share."""
    described = (text(header, keyword) for keyword in ("FrameOfReferenceUID", "Rows", "Columns"))
    return localizer_uid(header), *described, stated_eyes(header)


def _stack_positions(header: Dataset) -> list[float]:
    found = numbers(header, "FrameContentSequence", "InStackPositionNumber", 1)
    return [] if found is None else list(found.ravel())


def _headers(objects: Iterable[StudyObject]) -> Iterator[Dataset]:
    for each in objects:
        with suppress(UnreadableError, FileNotFoundError):  # reported when that file is processed
            yield read_header(each.path)
