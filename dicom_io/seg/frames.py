"""Encode a SEG's frames quickly: one for each segment in each B-scan that contains it.

A cube has about a thousand, on which highdicom and pydicom take seconds. So highdicom builds a
template with one tiny frame for each B-scan, whose functional groups are encoded once and repeated
for each segment.
"""

from collections import defaultdict
from functools import lru_cache
from struct import pack

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement
from pydicom.tag import ItemTag, Tag

from dicom_io.reading.files import encode_dataset
from dicom_io.seg.deflating import DeflatingDataset
from dicom_io.seg.pixel_stream import PixelStream
from dicom_io.writing.attributes import item

_PER_FRAME = Tag("PerFrameFunctionalGroupsSequence")


def stub_labels(labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the template's labels: 8 pixels of segment 1 in each B-scan that will have frames."""
    used = labels.max((1, 2)) > 0
    return np.array([np.full((1, 8), each) for each in used | ~used.any()], np.uint8)


def add_frames(template: Dataset, labels: NDArray[np.uint8]) -> Dataset:
    """Return a copy of `template`, the SEG of `stub_labels(labels)`, with the real frames.

    Its Pixel Data is a stream that reads `labels`, which must not change before it is written.
    """
    seg = DeflatingDataset({each.tag: each for each in template})
    seg.file_meta = template.file_meta
    numbers = [each.SegmentNumber for each in seg.SegmentSequence]
    ids = {n: _encode_group("SegmentIdentification", ReferencedSegmentNumber=n) for n in numbers}
    items, shown = defaultdict[int, list[bytes]](list), defaultdict[int, list[int]](list)
    is_blank = not labels.max()  # then every frame is kept, since a SEG must have some
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        bscan = labels[at := int(source.get("ReferencedFrameNumber", 1)) - 1]
        index = frame.FrameContentSequence[0].DimensionIndexValues[1:]
        derivation = encode_dataset(item(DerivationImageSequence=frame.DerivationImageSequence))
        position = encode_dataset(item(PlanePositionSequence=frame.PlanePositionSequence))
        for n in numbers:
            if (bscan == n).any() or is_blank:
                # The groups are in the order of their tags.
                groups = derivation + _frame_content(n, *index) + position + ids[n]
                items[n].append(pack("<HHL", ItemTag.group, ItemTag.element, len(groups)) + groups)
                shown[n].append(at)
    order = sorted(items)
    sequence = b"".join(each for n in order for each in items[n])
    seg[_PER_FRAME] = RawDataElement(_PER_FRAME, "SQ", len(sequence), sequence, 0, False, True)
    seg.NumberOfFrames, (seg.Rows, seg.Columns) = sum(map(len, items.values())), labels.shape[1:]
    frames = [(at, n) for n in order for at in shown[n]]
    seg.add_new("PixelData", "OB", PixelStream(labels, frames, seg.get("MaximumFractionalValue")))
    # Declaring the encoding stops pydicom from decoding the sequence only to encode it again.
    seg.set_original_encoding(False, True, convert_encodings(seg.SpecificCharacterSet))
    return seg


@lru_cache(4096)  # every cube has the same ones
def _frame_content(*indices: int) -> bytes:
    return _encode_group("FrameContent", DimensionIndexValues=list(indices))


def _encode_group(name: str, **attributes: object) -> bytes:
    return encode_dataset(item(**{f"{name}Sequence": [item(**attributes)]}))
