"""Normalize any device's B-scan to the network's pixel size and brightness scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

AXIAL_MM = 0.00387
LATERAL_MM = 0.01133
BRIGHTNESS = (-0.5, 2.0)  # the range that the network's input is clipped to

# Rows kept above and below the bright tissue. A dim inner retina may lie above it.
_ABOVE, _BELOW = 56, 24


@dataclass(frozen=True)
class PreparedBscan:
    """A B-scan in network pixels. 0 is the noise floor, and 1 the median column's peak."""

    image: NDArray[np.float32]
    smooth: NDArray[np.float32]  # the mean of 5 x 15 pixels, without the speckle
    imaged: NDArray[np.bool_]  # False in the device's padding
    bright_rows: slice  # the rows that should hold the retina


def prepare(
    bscan: NDArray[Any], axial_mm: float, lateral_mm: float, *, mask_sides: bool = True
) -> PreparedBscan:
    """Resample a B-scan to network pixels, scale its brightness and mask the device's padding."""
    shape = network_shape(bscan.shape, axial_mm, lateral_mm)
    bscan = np.ascontiguousarray(bscan)  # a mirrored view would slow each pass over it
    white = _white_padding(bscan)
    imaged = ~(white | (_blank_sides(bscan) & mask_sides))
    image = resample(bscan * imaged, shape)
    imaged = np.ones(shape, bool) if imaged.all() else resample(imaged, shape) > 0.99
    smooth = ndimage.uniform_filter(image, (5, 15))
    peak = float(np.median(smooth.max(0)))
    band = _bright_rows(smooth, (_floor(smooth, imaged) + peak) / 2)
    # The floor is measured near the retina, so that a taller or a cropped frame has the same floor.
    floor = _floor(smooth[band], imaged[band])
    image, smooth = (
        (each - floor) / (peak - floor if peak > floor else 1) for each in (image, smooth)
    )
    image = image.clip(*BRIGHTNESS) * imaged
    # Black sides stay black: repeating a column would bend the RPE, which can pass for a druse.
    if white.any():
        image = _fill_blank_columns(image, imaged)
    return PreparedBscan(image, smooth, imaged, band)


def network_shape(shape: tuple[int, ...], axial_mm: float, lateral_mm: float) -> tuple[int, int]:
    """The rows and columns that a B-scan of this shape has in network pixels."""
    rows, columns = shape
    return (
        max(1, round(rows * axial_mm / AXIAL_MM)),
        max(1, round(columns * lateral_mm / LATERAL_MM)),
    )


def resample(image: NDArray[Any], shape: tuple[int, int]) -> NDArray[np.float32]:
    """Resize an image bilinearly, averaging where it shrinks. Its outer edges stay in place."""
    source = Image.fromarray(np.ascontiguousarray(image, np.float32))
    return np.asarray(source.resize(shape[::-1], Image.Resampling.BILINEAR))


def resample_surfaces(
    surfaces: NDArray[np.float32], source: tuple[int, ...], target: tuple[int, ...]
) -> NDArray[np.float32]:
    """Convert surface rows from an image of shape `source` to its copy resampled to `target`."""
    along = resample(surfaces, (len(surfaces), target[1]))
    return (along + np.float32(0.5)) * np.float32(target[0] / source[0]) - np.float32(0.5)


def _white_padding(bscan: NDArray[Any]) -> NDArray[np.bool_]:
    """Mask the white that a Spectralis fills in where its registration shifted the image."""
    padding = _white_from_top(bscan) | _white_from_top(bscan[::-1])[::-1]
    return ndimage.maximum_filter(padding, 5) if padding.any() else padding


def _blank_sides(bscan: NDArray[Any]) -> NDArray[np.bool_]:
    """Mask the columns of constant grey at either side. A measured A-scan always varies."""
    is_blank = np.asarray(bscan.max(0) == bscan.min(0))
    sides = np.logical_and.accumulate(is_blank) | np.logical_and.accumulate(is_blank[::-1])[::-1]
    return np.asarray(sides)


def _white_from_top(bscan: NDArray[Any]) -> NDArray[np.bool_]:
    """Mask each column's unbroken run of white pixels from the top of the frame."""
    white = bscan > np.float32(0.95) * bscan.max()
    # A converter may have added black rows around the device's frame.
    first = (bscan.max(1) > bscan.min()).argmax()
    if white[first].mean() > 0.1:
        white[:first] = True
    return np.logical_and.accumulate(white) if white[0].any() else np.zeros_like(white)


def _fill_blank_columns(
    image: NDArray[np.float32], imaged: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Repeat the nearest column into the side padding of a B-scan that is padded with white."""
    blank = imaged.mean(0) < 0.2
    if blank.all() or not blank.any():
        return image
    nearest = ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True)
    return np.asarray(image[:, nearest[0]])


def _floor(smooth: NDArray[np.float32], imaged: NDArray[np.bool_]) -> float:
    """The noise floor: the 15th percentile, by a partition, which is faster than np.percentile."""
    values = smooth[imaged]
    rank = round(0.15 * (len(values) - 1))
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0


def _bright_rows(smooth: NDArray[np.float32], threshold: float) -> slice:
    rows = np.flatnonzero((smooth > threshold).sum(1) >= 8)
    if not len(rows):
        return slice(0, len(smooth))
    return slice(max(0, rows[0] - _ABOVE), min(len(smooth), rows[-1] + _BELOW))
