"""Decode a scan's frames."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.utils import get_expected_length, pixel_array

from dicom_io.errors import UnreadableError
from dicom_io.reading.files import MOST_BYTES
from dicom_io.reading.header import frame_count


def read_frames(path: Path, header: Dataset) -> NDArray[Any]:
    """(frames, rows, columns), with 0 the darkest value."""
    if header.get("PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2"):
        raise UnreadableError("The B-scans are not greyscale. Set the device to export them so.")
    if get_expected_length(header) > MOST_BYTES:
        raise UnreadableError(
            f"The decoded scan is larger than the limit of {MOST_BYTES >> 20} MB."
        )
    try:
        # A deflated file can only be decoded from its data set, which is in memory already.
        source = header if header.file_meta.TransferSyntaxUID.is_deflated else path
        frames = pixel_array(source).reshape(frame_count(header), header.Rows, header.Columns)
    except MemoryError:
        raise
    except Exception as error:  # each codec has its own
        raise UnreadableError(
            "The pixel data cannot be decoded. Export the scan again, uncompressed."
        ) from error
    if frames.dtype.kind == "i":
        frames = frames.astype(np.int32) - frames.min()
    return frames.max() - frames if header.PhotometricInterpretation == "MONOCHROME1" else frames
