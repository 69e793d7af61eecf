"""Decode a scan's frames."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.utils import get_expected_length, pixel_array

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.decoder import UNDECODABLE, decompress
from dicom_io.reading.files import read_header
from dicom_io.reading.header import frame_count, is_plausible, numbers, text
from dicom_io.reading.lazy_dataset import LazyDataset
from dicom_io.reading.scan_size import check_scan_size

_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
MAYBE_LOSSY = (*_ALWAYS_LOSSY, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)


def read_frames(path: Path, header: Dataset) -> NDArray[Any]:
    """Decode the pixels as (frames, rows, columns), in the file's order, with 0 as black.

    The array may be read-only.
    """
    if header.get("PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2"):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "The B-scans are not greyscale. Set the device to export them as MONOCHROME2.",
        )
    shape = frame_count(header), header.Rows, header.Columns
    check_scan_size(shape, get_expected_length(header), _known_spacing(header))
    frames = _decode(path, header, shape)
    frames = frames.astype(frames.dtype.newbyteorder("="), copy=False)
    # The rest is done in place, as a cube can take a quarter of the memory.
    is_signed = frames.dtype.kind == "i"
    is_inverted = header.PhotometricInterpretation == "MONOCHROME1"
    frames = np.require(frames, requirements="W") if is_signed or is_inverted else frames
    if is_signed:
        frames -= frames.min()  # it may wrap around, to the right unsigned value
        frames = frames.view(f"u{frames.itemsize}")
    if is_inverted:
        np.subtract(frames.max(), frames, out=frames)
    return frames


def _known_spacing(header: Dataset) -> NDArray[np.float64]:
    """Return each frame's pixel spacing, with 0 for a value that no analysis would use."""
    spacing = numbers(header, "PixelMeasuresSequence", "PixelSpacing", 2)
    if spacing is None:
        return np.zeros(2)
    return spacing * is_plausible(spacing, (header.Rows, header.Columns))


def _decode(path: Path, header: Dataset, shape: tuple[int, int, int]) -> NDArray[Any]:
    syntax = header.file_meta.TransferSyntaxUID
    if not syntax.is_transfer_syntax:
        raise UnreadableError(
            ReasonCode.UNDECODABLE, f"The transfer syntax is private. {UNDECODABLE}"
        )
    # Read again, so that the caller's header does not hold the pixels a second time.
    source = decompress(path, header) if syntax.is_compressed else read_header(path)
    assert isinstance(source, LazyDataset)
    expected = get_expected_length(header)
    if source.size_of("PixelData") > expected + expected // shape[0]:  # more frames than stated
        raise UnreadableError(ReasonCode.UNDECODABLE, UNDECODABLE)
    # Bits above Bits Stored may hold junk and are masked, unless High Bit puts the values there.
    mask_unused = (header.get("HighBit") or 0) < header.BitsStored
    needs_no_copy = syntax.is_little_endian and header.BitsStored == header.BitsAllocated >= 8
    try:
        pixels = pixel_array(source, correct_unused_bits=mask_unused, view_only=needs_no_copy)
        return pixels.reshape(shape)
    except MemoryError:
        raise
    except Exception as error:  # pydicom raises nearly anything for wrong pixel attributes
        raise UnreadableError(ReasonCode.UNDECODABLE, UNDECODABLE) from error


def is_lossy(header: Dataset) -> bool:
    """Whether the pixels may have been through lossy compression.

    A transfer syntax that can be either counts as lossy, unless Lossy Image Compression is "00".
    """
    stated_lossy = text(header, "LossyImageCompression").lstrip("0") == "1"
    stated_lossless = text(header, "LossyImageCompression") == "00"
    syntax = header.file_meta.get("TransferSyntaxUID")
    return (
        stated_lossy or syntax in _ALWAYS_LOSSY or (syntax in MAYBE_LOSSY and not stated_lossless)
    )
