"""Read header values wherever a device puts them: per frame, shared, or at the top level."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from dicom_io.core.dates import YEAR_FIRST
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.limits import MAX_FRAMES

EYES = {"R": Eye.RIGHT, "OD": Eye.RIGHT, "L": Eye.LEFT, "OS": Eye.LEFT}
AXIAL_MM, LATERAL_MM = (0.0005, 0.012), (0.002, 0.065)
_MAX_DEPTH_MM, MAX_WIDTH_MM = 13, 30
_MAX_NUMBER = 1e9  # no length or count in a header comes near it, and its square is finite
_UNDECODABLE = b"?"
_WHOLE_NUMBERS = (
    "Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit",
    "PixelRepresentation",
)  # fmt: skip
_VALID_YEARS = range(1850, 2200)  # years such as 1 and 9999 are placeholders for an unknown date


def check_frame_count(count: int) -> None:
    """Raise UnreadableError if a scan has too many frames."""
    if count > MAX_FRAMES:
        raise UnreadableError(
            ReasonCode.TOO_LARGE, f"The scan has more frames than the limit of {MAX_FRAMES}."
        )


def frame_count(header: Dataset) -> int:
    """Return Number of Frames, or 1 if it is absent or 0."""
    if not (found := re.fullmatch(r"\+?(\d{1,9})(\.0*)?", text(header, "NumberOfFrames") or "1")):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "Number of Frames is not a number. Check the device's export.",
        )
    return int(found[1]) or 1


def value_of(header: Dataset, keyword: str) -> Any:
    """Return an attribute's value, or its bytes if they cannot be decoded, or None if absent."""
    try:
        value = header.get(keyword)
    except MemoryError:
        raise
    except Exception:  # a damaged value makes the parser raise nearly anything
        raw: Any = header.get_item(keyword, keep_deferred=True)
        if raw.value is None and raw.length:  # it is the file that cannot be read
            raise
        return raw.value
    # A sequence in place of a value cannot even be printed safely.
    return _UNDECODABLE if isinstance(value, Sequence) and "Sequence" not in keyword else value


def items_of(header: Dataset, keyword: str) -> list[Dataset]:
    """Return a sequence's items, or none if it is absent. Raise UnreadableError if damaged."""
    return as_items(value_of(header, keyword), keyword)


def as_items(value: Any, keyword: str) -> list[Dataset]:
    """Return the items in the value of a sequence. Raise UnreadableError if it is no sequence."""
    if value and not isinstance(value, Sequence):
        raise UnreadableError(
            ReasonCode.DAMAGED, f"The {keyword} is damaged. Export or send the scan again."
        )
    return list(value or ())


def check_pixel_description(header: Dataset) -> None:
    """Raise UnreadableError if an Image Pixel attribute holds anything but one whole number."""
    for keyword in _WHOLE_NUMBERS:
        value = value_of(header, keyword)
        if value is not None and not (isinstance(value, int) and 0 <= value <= 0xFFFF):
            raise UnreadableError(
                ReasonCode.INVALID_HEADER, f"{keyword} is not a number. Check the device's export."
            )


def text(header: Dataset, keyword: str) -> str:
    """Return an attribute as text, or "" if absent. Junk after a NUL is dropped."""
    return _as_text(value_of(header, keyword))


def description_of(header: Dataset) -> str:
    """Return the Series Description and the Protocol Name in lower case, to search for words."""
    return " ".join(text(header, key) for key in ("SeriesDescription", "ProtocolName")).casefold()


def _as_text(value: Any) -> str:
    if isinstance(value, Sequence):
        return ""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    parts = value if isinstance(value, MultiValue) else [value or ""]
    return "\\".join(map(str, parts)).partition("\0")[0].strip()


def as_date(value: str) -> date | None:
    """Parse a date with the year first, or return None. Any other order would be ambiguous."""
    with suppress(ValueError):
        if found := YEAR_FIRST.match(value):
            day = date(*map(int, filter(None, found.groups())))
            return day if day.year in _VALID_YEARS else None
    return None


def per_frame(header: Dataset, group: str, keyword: str) -> list[Any]:
    """Return an attribute of a functional group for each frame, or None where a frame lacks it.

    A frame's own value overrides the shared one, which overrides the one at the top level.
    """

    def value_in(item: Dataset) -> Any:
        return value_of(items[0], keyword) if (items := items_of(item, group)) else None

    shared = value_in((items_of(header, "SharedFunctionalGroupsSequence") or [Dataset()])[0])
    common = value_of(header, keyword) if shared is None else shared
    if not (frames := items_of(header, "PerFrameFunctionalGroupsSequence")):
        check_frame_count(frame_count(header))  # nothing else bounds it
        frames = [Dataset()] * frame_count(header)
    if len(frames) != frame_count(header):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "The per-frame functional groups do not match Number of Frames. Export the scan again.",
        )
    return [common if (own := value_in(frame)) is None else own for frame in frames]


def numbers(header: Dataset, group: str, keyword: str, count: int) -> NDArray[np.float64] | None:
    """Return a numeric attribute as an array of (frames, count).

    Return None unless every frame has exactly `count` values, none of them absurdly large.
    """
    rows = []
    for each in per_frame(header, group, keyword):
        try:
            rows.append(np.array(_fix_commas(each), float).reshape(count))
        except (TypeError, ValueError, OverflowError):
            return None
    values = np.array(rows)
    return values if (np.abs(values) <= _MAX_NUMBER).all() else None


def _fix_commas(value: Any) -> Any:
    """Split numbers that pydicom left as text because commas stand for separators or points."""
    if isinstance(value, bytes | Sequence):
        raise TypeError
    parts = value if isinstance(value, MultiValue) else [value]
    if not any(isinstance(part, str) for part in parts):
        return value
    written = "\\".join(map(str, parts)).partition("\0")[0]
    return written.replace(",", "\\" if "." in written else ".").split("\\")


def pixel_spacing(header: Dataset) -> NDArray[np.float64]:
    """Return each frame's axial and lateral spacing in mm. Raise UnreadableError if unusable."""
    check_pixel_description(header)
    if not (header.get("Rows") and header.get("Columns")):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER, "The scan lacks Rows or Columns. Check the device's export."
        )
    spacing = numbers(header, "PixelMeasuresSequence", "PixelSpacing", 2)
    if spacing is None:
        raise UnreadableError(
            ReasonCode.INVALID_PIXEL_SPACING,
            "The scan has no usable Pixel Spacing (0028,0030). Set the device to export it.",
        )
    implausible = ~is_plausible(spacing, (header.Rows, header.Columns))
    if implausible.any():
        axial, lateral = spacing[implausible.any(1)][0]
        raise UnreadableError(
            ReasonCode.INVALID_PIXEL_SPACING,
            f"Pixel Spacing (0028,0030) is {axial:g} mm axial by {lateral:g} mm lateral, which is "
            "not plausible for a retinal scan of this size. Check the device's export.",
        )
    return spacing


def is_plausible(spacing: NDArray[np.float64], shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Whether each axial and lateral spacing, in mm, is plausible for B-scans of this shape."""
    low, high = np.transpose([AXIAL_MM, LATERAL_MM])
    fits = spacing * shape <= (_MAX_DEPTH_MM, MAX_WIDTH_MM)
    return np.asarray((spacing >= low) & (spacing <= high) & fits)


def stated_eyes(header: Dataset) -> set[Eye]:
    """Return every eye that Image Laterality, Laterality or Frame Laterality names."""
    stated = [text(header, "ImageLaterality"), text(header, "Laterality")]
    in_frames = per_frame(header, "FrameAnatomySequence", "FrameLaterality")
    stated += map(_as_text, {id(each): each for each in in_frames}.values())  # a shared one, once
    words = {each.upper() for each in stated}
    return {eye for word, eye in EYES.items() if word in words}


def read_eye(header: Dataset) -> Eye:
    """Return the scanned eye. Raise UnreadableError if laterality is missing or contradictory."""
    eyes = stated_eyes(header)
    if len(eyes) > 1:
        raise UnreadableError(
            ReasonCode.LATERALITY_CONFLICT,
            "The laterality attributes disagree: the scan is marked both right and left. "
            "Correct it on the device and export it again.",
        )
    if not eyes:
        raise UnreadableError(
            ReasonCode.LATERALITY_MISSING,
            "The scan does not say which eye it shows. Set the device to export laterality.",
        )
    return eyes.pop()
