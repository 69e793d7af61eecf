"""Read a SEG back into a label volume on its source's frames."""

from dataclasses import dataclass
from pathlib import Path

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ai.core.anatomy import SEGMENTS, Fluid, Layer
from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.header import frame_count, numbers, text
from dicom_io.seg.source_geometry import source_with_geometry

_BY_LABEL = {segment.casefold(): segment for segment in SEGMENTS}


@dataclass(frozen=True)
class LabelVolume:
    """The labels that a SEG gives its source's pixels, and the segments that it covers."""

    labels: NDArray[np.uint8]  # numbered from 1 as in SEGMENTS, in the source's frame order
    segments: set[Layer | Fluid]  # the layers that have pixels, and every fluid described


def source_uids(seg: Dataset) -> set[str]:
    """Return the SOP Instance UIDs of the images that a SEG references."""
    return {
        instance.ReferencedSOPInstanceUID
        for series in seg.get("ReferencedSeriesSequence", [])
        for instance in series.get("ReferencedInstanceSequence", [])
    }


def read_segments(path: Path, source: Dataset) -> LabelVolume:
    """Read a SEG onto its source's frames. Raise UnreadableError if it does not fit them.

    Segments are matched by Segment Label, since an editor may renumber them.
    """
    try:
        seg = hd.seg.segread(path)
        _check_pixels(seg, source)
        volume = _merge_segments(seg, source)
    except UnreadableError:
        raise
    except Exception as error:  # highdicom raises nearly anything for a SEG that it cannot use
        raise UnreadableError(
            ReasonCode.INVALID_HEADER, f"The SEG cannot be mapped to its scan's frames. {error}"
        ) from error
    if not volume.labels.any():
        raise UnreadableError(
            ReasonCode.INVALID_HEADER, "The SEG is empty, or does not say which frames it lies on."
        )
    return volume


def _check_pixels(seg: Dataset, source: Dataset) -> None:
    wanted, found = (
        numbers(each, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
        for each in (source_with_geometry(source)[0], seg)
    )
    differs = wanted is not None and found is not None and np.abs(found - wanted[0]).max() > 0.01
    if differs or (seg.Rows, seg.Columns) != (source.Rows, source.Columns):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "The SEG is cropped, flipped or turned: save it on the scan's grid.",
        )


def _merge_segments(seg: hd.seg.Segmentation, source: Dataset) -> LabelVolume:
    number_of, denied = _segment_numbers(seg), _denies_locations(seg)
    labels = np.zeros((frame_count(source), source.Rows, source.Columns), np.uint8)
    segments = set()
    # SEGMENTS has the fluids last, so fluid that was painted over a layer replaces it.
    for label, segment in enumerate(SEGMENTS, 1):
        if segment in number_of:
            mask = _mask(seg, source, number_of[segment], denied=denied)
            overlap = labels[mask] > (0 if isinstance(segment, Layer) else len(Layer))
            if overlap.any():
                other = SEGMENTS[labels[mask][overlap][0] - 1]
                raise UnreadableError(
                    ReasonCode.INVALID_HEADER,
                    f"{segment} and {other} overlap: erase one of them there.",
                )
            labels[mask] = label
            if isinstance(segment, Fluid) or mask.any():
                segments.add(segment)
    return LabelVolume(labels, segments)


def _segment_numbers(seg: hd.seg.Segmentation) -> dict[Layer | Fluid, int]:
    found = {}
    for number in seg.segment_numbers:
        label = text(seg.get_segment_description(number), "SegmentLabel")
        segment = _BY_LABEL.get(label.casefold())
        if segment is None or segment in found:
            raise UnreadableError(
                ReasonCode.INVALID_HEADER,
                f"The SEG has an unknown or a second segment '{label}'. Name each once: "
                f"{', '.join(SEGMENTS)}.",
            )
        found[segment] = number
    return found


def _mask(
    seg: hd.seg.Segmentation, source: Dataset, number: int, *, denied: bool
) -> NDArray[np.bool_]:
    occupancy = seg.get_pixels_by_source_frame(
        source.SOPInstanceUID,
        range(1, frame_count(source) + 1),
        segment_numbers=[number],
        assert_missing_frames_are_empty=True,
        # Few editors state that locations are preserved. One that denies it is refused.
        ignore_spatial_locations=not denied,
    )
    return np.asarray(occupancy[..., 0] > 0.5)


def _denies_locations(seg: Dataset) -> bool:
    """Whether Spatial Locations Preserved says anything but YES for any frame."""
    stated = (e.value for e in seg.iterall() if e.keyword == "SpatialLocationsPreserved")
    return any(value not in ("YES", "") for value in stated)
