"""Decode a scan's frames."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.utils import pixel_array

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.decoder import UNDECODABLE, decoded_size, decompress
from dicom_io.reading.files import read_header
from dicom_io.reading.header import frame_count, text

_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
MAYBE_LOSSY = (*_ALWAYS_LOSSY, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)


def read_frames(path: Path, header: Dataset) -> NDArray[Any]:
    """Decode the pixels as (frames, rows, columns), in the file's order, with 0 as black."""
    if header.get("PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2"):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "The B-scans are not greyscale. Set the device to export them as MONOCHROME2.",
        )
    decoded_size(header)
    syntax = header.file_meta.TransferSyntaxUID
    if not syntax.is_transfer_syntax:
        raise UnreadableError(
            ReasonCode.UNDECODABLE, f"The transfer syntax is private. {UNDECODABLE}"
        )
    # Read again, so that the caller's header does not hold the pixels a second time.
    source = decompress(path, header) if syntax.is_compressed else read_header(path)
    # Bits above Bits Stored may hold junk and are masked, unless High Bit puts the values there.
    mask_unused = (header.get("HighBit") or 0) < header.BitsStored
    try:
        frames = pixel_array(source, correct_unused_bits=mask_unused)
        frames = frames.reshape(frame_count(header), header.Rows, header.Columns)
    except MemoryError:
        raise
    except Exception as error:  # pydicom raises nearly anything for wrong pixel attributes
        raise UnreadableError(ReasonCode.UNDECODABLE, UNDECODABLE) from error
    frames = frames.astype(frames.dtype.newbyteorder("="), copy=False)
    if frames.dtype.kind == "i":
        frames = frames.astype(np.int32) - frames.min()
    return frames.max() - frames if header.PhotometricInterpretation == "MONOCHROME1" else frames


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
