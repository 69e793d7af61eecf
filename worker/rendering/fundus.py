"""The fundus photograph (the localizer), and where each B-scan lies on it."""

from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.pixels.utils import pixel_array

from dicom_io.reading.decoder import decoded_size, decompress
from dicom_io.reading.files import read_header
from dicom_io.reading.header import numbers
from dicom_io.reading.localizer import FRAME_LOCATION
from worker.rendering.bscan_pixels import to_gray

_MAX_SIDE = 1024

Line = tuple[float, float, float, float]


def read_fundus(path: Path) -> Image.Image:
    """Return a photograph's first frame, in grey or in colour."""
    header = read_header(path)
    decoded_size(header)
    is_compressed = header.file_meta.TransferSyntaxUID.is_compressed
    pixels = pixel_array(decompress(path, header) if is_compressed else header, index=0)
    gray = to_gray(pixels, *np.percentile(pixels[::4, ::4], (0.5, 99.8)))
    is_inverted = header.PhotometricInterpretation == "MONOCHROME1"
    picture = Image.fromarray(255 - gray if is_inverted else gray)
    picture.thumbnail((_MAX_SIDE, _MAX_SIDE))
    return picture


def locate_bscans(tomogram: Dataset, photograph: Dataset) -> list[Line] | None:
    """Return each frame's ends as (x, y, x, y), in fractions of the photograph's width and height.

    Return None unless every frame is a straight line on it.
    """
    ends = numbers(tomogram, FRAME_LOCATION, "ReferenceCoordinates", 4)
    if ends is None:
        return None
    fractions = ends / ([photograph.Rows, photograph.Columns] * 2)
    return [(x0, y0, x1, y1) for y0, x0, y1, x1 in fractions.tolist()]
