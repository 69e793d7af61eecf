"""Read header values wherever a device puts them: per frame, shared, or at the top level."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.multival import MultiValue

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError

EYES = {"R": Eye.RIGHT, "OD": Eye.RIGHT, "L": Eye.LEFT, "OS": Eye.LEFT}
_AXIAL_MM, _LATERAL_MM = (0.0005, 0.012), (0.002, 0.065)
_MAX_DEPTH_MM, MAX_WIDTH_MM = 13, 30
YEAR_FIRST = re.compile(r"(\d{4})(\d\d)(\d\d)|(\d{4})[./-](\d\d?)[./-](\d\d?)")
_VALID_YEARS = range(1850, 2200)  # years such as 1 and 9999 are placeholders for an unknown date


def frame_count(header: Dataset) -> int:
    """Return Number of Frames, or 1 if it is absent or 0."""
    if not (found := re.fullmatch(r"\+?(\d{1,9})(\.0*)?", text(header, "NumberOfFrames") or "1")):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "Number of Frames is not a number. Check the device's export.",
        )
    return int(found[1]) or 1


def text(header: Dataset, keyword: str) -> str:
    """Return an attribute as text, or "" if absent. Junk after a NUL is dropped."""
    value = header.get(keyword)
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
        return (item.get(group) or [Dataset()])[0].get(keyword)

    shared = value_in((header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
    common = header.get(keyword) if shared is None else shared
    frames = header.get("PerFrameFunctionalGroupsSequence") or [Dataset()] * frame_count(header)
    if len(frames) != frame_count(header):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "The per-frame functional groups do not match Number of Frames. Export the scan again.",
        )
    return [common if (own := value_in(frame)) is None else own for frame in frames]


def numbers(header: Dataset, group: str, keyword: str, count: int) -> NDArray[np.float64] | None:
    """Return a numeric attribute as an array of (frames, count).

    Return None unless every frame has exactly `count` finite values.
    """
    try:
        values = np.array([_fix_commas(each) for each in per_frame(header, group, keyword)], float)
    except (TypeError, ValueError):
        return None
    values = values.reshape(len(values), -1)
    return values if values.shape[1] == count and np.isfinite(values).all() else None


def _fix_commas(value: Any) -> Any:
    """Split numbers that pydicom left as text because commas stand for separators or points."""
    parts = value if isinstance(value, MultiValue) else [value]
    if not any(isinstance(part, str) for part in parts):
        return value
    written = "\\".join(map(str, parts)).partition("\0")[0]
    return written.replace(",", "\\" if "." in written else ".").split("\\")


def pixel_spacing(header: Dataset) -> NDArray[np.float64]:
    """Return each frame's axial and lateral spacing in mm. Raise UnreadableError if unusable."""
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
    low, high = np.transpose([_AXIAL_MM, _LATERAL_MM])
    fits = spacing * shape <= (_MAX_DEPTH_MM, MAX_WIDTH_MM)
    return np.asarray((spacing >= low) & (spacing <= high) & fits)


def stated_eyes(header: Dataset) -> set[Eye]:
    """Return every eye that Image Laterality, Laterality or Frame Laterality names."""
    stated = [text(header, "ImageLaterality"), text(header, "Laterality")]
    stated += per_frame(header, "FrameAnatomySequence", "FrameLaterality")
    words = {str(value).partition("\0")[0].strip().upper() for value in stated}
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
