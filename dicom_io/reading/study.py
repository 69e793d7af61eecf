"""What the other objects of its study say about a scan: its localizer, and its other parts."""

from collections.abc import Iterator, Sequence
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
from dicom_io.reading.stack import ALIGNED_MM, Lines, stack_of

SEND_WHOLE = "Set the device to send each cube as one multi-frame object."
_SPLIT = f"The object is one part of a cube that is split over several. {SEND_WHOLE}"


@dataclass(frozen=True)
class Companion:
    path: Path
    class_uid: str
    instance_uid: str


Study = Sequence[Companion]


def may_bear_on_others(header: Dataset) -> bool:
    """Whether it could be a localizer, or a part that makes another look whole."""
    is_tomogram = header.SOPClassUID == uid.OphthalmicTomographyImageStorage
    return frame_count(header) > 1 if is_tomogram else "Rows" in header


def find_localizer(header: Dataset, study: Study) -> Localizer:
    wanted = localizer_uid(header)
    found = [each for each in study if each.instance_uid == wanted]
    if any(not each.path.exists() for each in found):
        raise UnreadableError(
            ReasonCode.LOCALIZER_DELETED,
            "Its localizer came earlier and has been deleted. Send the study again, and reprocess.",
        )
    for photo in _headers(iter(found)):
        with suppress(UnreadableError):
            return Localizer.of(photo)
    return Localizer()


def check_whole(header: Dataset) -> None:
    """A part can pass for a smaller cube, whose volumes would be too small."""

    def count(keyword: str) -> int:
        return int(value) if (value := text(header, keyword)).isdigit() else 0

    # Topcon marks a whole cube as part 1 of 1.
    parts = count("InConcatenationTotalNumber") or (2 if header.get("ConcatenationUID") else 1)
    if max(parts, count("InConcatenationNumber"), count("ConcatenationFrameOffsetNumber") + 1) > 1:
        raise NotAnalyzableError(
            ReasonCode.SPLIT_CUBE, f"The object is one part of a concatenation. {SEND_WHOLE}"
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
    tomograms = (
        each
        for each in study
        if each.class_uid == header.SOPClassUID and each.instance_uid != header.SOPInstanceUID
    )
    if any(_continues(header, other) for other in _headers(tomograms)):
        raise NotAnalyzableError(ReasonCode.SPLIT_CUBE, _SPLIT)


def _continues(header: Dataset, other: Dataset) -> bool:
    """One goes on where the other ends, or fills its gaps. A repeat covers the same lines."""
    one_series = text(header, "SeriesInstanceUID") == text(other, "SeriesInstanceUID")
    with suppress(ReadError):
        place = _place(header)
        if frame_count(other) == 1 or place != _place(other) or not (one_series or any(place[:2])):
            return False
        ours, theirs = _stack_positions(header), _stack_positions(other)
        if ours and theirs and min(theirs) > max(ours):
            return True
        one, two = (
            lines.on_localizer(each, Localizer()) or lines.in_patient(each)
            for each in (header, other)
        )
        return bool(
            one and two and (_lie_apart(one, two) or (one_series and _interleave(one, two)))
        )
    return False


def _lie_apart(one: Lines, two: Lines) -> bool:
    """Side by side, with at most a line in common."""
    along = one.directions[0]
    if (
        along @ two.directions[0] < 0.999
        or abs((one.starts[0] - two.starts[0]) @ along) > ALIGNED_MM
    ):
        return False
    first, second = sorted((np.sort(e.starts @ (-along[1], along[0])) for e in (one, two)), key=min)
    return bool(second[0] > first[-2:].mean())


def _interleave(one: Lines, two: Lines) -> bool:
    with suppress(NotAnalyzableError):
        starts = np.vstack([one.starts, two.starts])
        stack_of(Lines(starts, np.vstack([one.directions, two.directions])), Eye.RIGHT)
        return True
    return False


def _place(header: Dataset) -> tuple[object, ...]:
    """What the parts of one cube share."""
    described = (text(header, keyword) for keyword in ("FrameOfReferenceUID", "Rows", "Columns"))
    return localizer_uid(header), *described, stated_eyes(header)


def _stack_positions(header: Dataset) -> list[float]:
    found = numbers(header, "FrameContentSequence", "InStackPositionNumber", 1)
    return [] if found is None else list(found.ravel())


def _headers(companions: Iterator[Companion]) -> Iterator[Dataset]:
    for each in companions:
        with suppress(UnreadableError, FileNotFoundError):  # its own turn says what is wrong
            yield read_header(each.path)
