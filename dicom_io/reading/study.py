"""Look among a study's other objects for a scan's localizer, and for parts of a split cube."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from dicom_io.core.errors import NotAnalyzableError, ReadError, UnreadableError
from dicom_io.reading import lines
from dicom_io.reading.circles import is_ring_scan
from dicom_io.reading.files import read_header
from dicom_io.reading.header import frame_count, numbers, stated_eyes, text
from dicom_io.reading.localizer import Localizer, localizer_uid
from dicom_io.reading.stack import ALIGNED_MM, Lines, build_stack

_SEND_WHOLE = "Set the device to send each cube as one multi-frame object."
_SPLIT = f"The object is one part of a cube that is split over several. {_SEND_WHOLE}"


@dataclass(frozen=True)
class CubePart:
    """What a tomogram's header says about the cube that it is, or is a part of."""

    localizer_uid: str
    series_uid: str
    key: tuple[object, ...]  # the values that all parts of one cube share
    positions: list[float]  # in the stack
    lines: Lines | None

    @classmethod
    def of(cls, header: Dataset) -> "CubePart":
        described = (text(header, key) for key in ("FrameOfReferenceUID", "Rows", "Columns"))
        localizer, found = localizer_uid(header), None
        with suppress(ReadError):
            found = lines.on_localizer(header, Localizer()) or lines.in_patient(header)
        key = localizer, *described, stated_eyes(header)
        return cls(
            localizer, text(header, "SeriesInstanceUID"), key, _stack_positions(header), found
        )

    def is_extended_by(self, other: "CubePart") -> bool:
        """Whether `other` extends this raster or fills its gaps. A repeat scan does neither."""
        one_series, one, two = self.series_uid == other.series_uid, self.lines, other.lines
        if self.key != other.key or not (one_series or any(self.key[:2])):
            return False
        if self.positions and other.positions and min(other.positions) > max(self.positions):
            return True
        return bool(
            one and two and (_side_by_side(one, two) or (one_series and _interleave(one, two)))
        )


@dataclass(frozen=True)
class StudyObject:
    """The file and UIDs of one object in a scan's study."""

    path: Path
    class_uid: str
    instance_uid: str

    @cached_property
    def cube(self) -> CubePart | None:
        """Read the header, once. None unless it is a readable ring scan, or has several B-scans."""
        if self.class_uid == uid.OphthalmicTomographyImageStorage:
            for header in _headers([self]):
                with suppress(ReadError):
                    if is_ring_scan(header):  # it has a localizer, but is part of no cube
                        return CubePart(localizer_uid(header), "", (), [], None)
                    return CubePart.of(header) if frame_count(header) > 1 else None
        return None


Study = Sequence[StudyObject]


def affected_by(path: Path, study: Study) -> list[StudyObject]:
    """Return the study's other tomograms whose localizer, or missing part, is this object."""
    if not (new := next((each for each in study if each.path == path), None)):
        return []
    return [
        each
        for each in study
        if each is not new
        and each.cube
        and (
            each.cube.localizer_uid == new.instance_uid
            or (new.cube and each.cube.is_extended_by(new.cube))
        )
    ]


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
        # Ten digits hold any such count, and Python refuses to convert thousands.
        value = text(header, keyword)
        return int(value.lstrip("0")[:10] or 0) if value.isdecimal() else 0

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
            "A macular cube is analysed only as one multi-frame object.",
        )
    if min(_stack_positions(header), default=1) > 2:
        raise NotAnalyzableError(ReasonCode.SPLIT_CUBE, _SPLIT)


def check_no_other_part(header: Dataset, study: Study) -> None:
    """Raise NotAnalyzableError if another object of the study is part of the same cube."""
    others = [e.cube for e in study if e.instance_uid != header.SOPInstanceUID and e.cube]
    if others and any(map(CubePart.of(header).is_extended_by, others)):
        raise NotAnalyzableError(ReasonCode.SPLIT_CUBE, _SPLIT)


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


def _stack_positions(header: Dataset) -> list[float]:
    found = numbers(header, "FrameContentSequence", "InStackPositionNumber", 1)
    return [] if found is None else list(found.ravel())


def _headers(objects: Iterable[StudyObject]) -> Iterator[Dataset]:
    for each in objects:
        with suppress(UnreadableError, FileNotFoundError):  # reported when that file is processed
            yield read_header(each.path)
