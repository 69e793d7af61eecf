"""Refuse a scan that is too large to analyse in 2 GB of memory, before its pixels are read."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError

# The largest cube in use, 512 x 992 x 512 at 16 bits, is just within the first two.
MAX_PIXELS = 1 << 28  # each is held with its label and its fluid label
MAX_PIXEL_BYTES = 1 << 29
MAX_UNPACKED_PIXELS = (
    1 << 26
)  # if a frame's bits do not fill whole bytes, its SEG is 8 times larger
MAX_ASCANS = 1 << 19  # each has 400 bytes of surfaces and maps; the densest cubes have half as many
MAX_BSCAN_PIXELS = 1 << 23  # a B-scan is copied in float32; the largest have 3 million
# The network has one pixel size, so its memory and time depend on areas, not on the scan's pixels.
MAX_BSCAN_MM2 = 160  # the widest swept-source scans are about 26 mm wide and 6 mm deep
MAX_SCAN_MM2 = 40_000  # twice that of 512 B-scans of 12 x 3 mm


def check_scan_size(shape: tuple[int, int, int], pixel_bytes: int, spacing: ArrayLike) -> None:
    """Raise UnreadableError if a scan of (frames, rows, columns) exceeds a limit.

    `spacing` holds the axial and lateral spacing in mm, of all frames or of each.
    """
    frames, rows, columns = shape
    pixels = math.prod(shape)
    areas = np.broadcast_to(np.asarray(spacing).prod(-1) * (rows * columns), frames)
    is_unpacked = bool(rows * columns % 8)
    for amount, most, what in (
        (pixels, MAX_PIXELS, "The scan has {} pixels"),
        (-(-pixel_bytes >> 20), MAX_PIXEL_BYTES >> 20, "The decoded scan takes {} MB"),
        (
            pixels * is_unpacked,
            MAX_UNPACKED_PIXELS,
            "The scan has {} pixels in frames whose Rows x Columns is not a multiple of 8",
        ),
        (frames * columns, MAX_ASCANS, "The scan has {} A-scans"),
        (rows * columns, MAX_BSCAN_PIXELS, "A B-scan has {} pixels"),
        (areas.max(), MAX_BSCAN_MM2, "A B-scan's width times its depth is {} square mm"),
        (
            areas.sum(),
            MAX_SCAN_MM2,
            "The B-scans' widths times their depths add up to {} square mm",
        ),
    ):
        if amount > most:
            raise UnreadableError(
                ReasonCode.TOO_LARGE,
                f"{what.format(f'{math.ceil(amount):,}')}, and the limit is {most:,}. Export a "
                "smaller scan, or check the device's export.",
            )
