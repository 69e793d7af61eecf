"""A SEG's frames: one for each segment in each B-scan that has any of it.

A cube makes a thousand, which highdicom and pydicom take seconds over. So highdicom describes one
frame for each B-scan, and that description is encoded once and repeated for each segment.
"""

from collections import defaultdict
from struct import pack

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement
from pydicom.tag import ItemTag, Tag

from dicom_io.reading.files import encoded
from dicom_io.writing.filing import item

_PER_FRAME = Tag("PerFrameFunctionalGroupsSequence")


def token_labels(labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """For highdicom to describe: a byte of segment 1 in each B-scan that will have frames."""
    used = labels.max((1, 2)) > 0
    return np.array([np.full((1, 8), each) for each in used | ~used.any()], np.uint8)


def filled(described: Dataset, labels: NDArray[np.uint8]) -> Dataset:
    """`described` is the SEG of the token labels."""
    seg = Dataset({each.tag: each for each in described})
    seg.file_meta = described.file_meta
    numbers = [each.SegmentNumber for each in seg.SegmentSequence]
    names = {n: _group("SegmentIdentification", ReferencedSegmentNumber=n) for n in numbers}
    items, pixels = defaultdict[int, list[bytes]](list), defaultdict[int, list[bytes]](list)
    is_blank = not labels.max()  # then every frame is kept, since a SEG must have some
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        bscan = np.ascontiguousarray(labels[int(source.get("ReferencedFrameNumber", 1)) - 1])
        place = frame.FrameContentSequence[0].DimensionIndexValues[1:]
        derivation = encoded(item(DerivationImageSequence=frame.DerivationImageSequence))
        position = encoded(item(PlanePositionSequence=frame.PlanePositionSequence))
        for n in numbers:
            if (mask := bscan == n).any() or is_blank:
                content = _group("FrameContent", DimensionIndexValues=[n, *place])
                groups = derivation + content + position + names[n]  # in the order of their tags
                items[n].append(pack("<HHL", ItemTag.group, ItemTag.element, len(groups)) + groups)
                pixels[n].append(_pixels(mask, seg))
    order = sorted(items)
    sequence = b"".join(each for n in order for each in items[n])
    seg[_PER_FRAME] = RawDataElement(_PER_FRAME, "SQ", len(sequence), sequence, 0, False, True)
    seg.NumberOfFrames, (seg.Rows, seg.Columns) = sum(map(len, items.values())), labels.shape[1:]
    seg.add_new("PixelData", "OB", b"".join(each for n in order for each in pixels[n]))
    # Or pydicom would decode the sequence, to encode it again.
    seg.set_original_encoding(False, True, convert_encodings(seg.SpecificCharacterSet))
    return seg


def _pixels(mask: NDArray[np.bool_], seg: Dataset) -> bytes:
    if seg.SegmentationType == "BINARY":
        return np.packbits(mask, bitorder="little").tobytes()
    return bytes(mask * np.uint8(seg.MaximumFractionalValue))


def _group(name: str, **attributes: object) -> bytes:
    return encoded(item(**{f"{name}Sequence": [item(**attributes)]}))
