"""Round a segmentation's smooth values as they are made, so that they can be stored exactly in
a tenth of the space of float32.
"""

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

STEPS_PER_ROW = 64  # a step is 0.06 µm on a Spectralis
STEPS_PER_DB = 256


def round_down(values: NDArray[np.float32], steps_per_unit: int) -> NDArray[np.float32]:
    """Round down to whole steps. That moves no value across a threshold that is a whole step, such
    as the edge of a pixel, and it biases no thickness.
    """
    return np.asarray(np.floor(values * steps_per_unit) / steps_per_unit + 0.0, np.float32)


def pack(values: NDArray[np.float32], steps_per_unit: int) -> bytes | NDArray[np.float32]:
    """Compress values that are whole steps, and return any others as they are.

    What is deflated is the steps' second differences as int32, one byte plane after another.
    """
    with np.errstate(invalid="ignore"):
        steps = (values * steps_per_unit).astype("<i4").ravel()
    if _to_values(steps, steps_per_unit).tobytes() != values.tobytes():
        return values
    bends = np.diff(steps, 2, prepend=np.zeros(2, "<i4"))
    zigzag = (bends << 1) ^ (bends >> 31)  # so that a small negative number has no high bytes
    compressor = zlib_ng.compressobj(strategy=zlib_ng.Z_RLE)
    return (
        compressor.compress(zigzag.view(np.uint8).reshape(-1, 4).T.tobytes()) + compressor.flush()
    )


def unpack(stored: NDArray[np.uint8 | np.float32], steps_per_unit: int) -> NDArray[np.float32]:
    """Return the values that `pack` was given, as a flat array. Its bytes come as uint8."""
    if stored.dtype != np.uint8:
        return np.asarray(stored, np.float32).ravel()
    planes = np.frombuffer(zlib_ng.decompress(stored.data), np.uint8).reshape(4, -1)
    zigzag = planes.T.copy().view("<u4").ravel()
    bends = ((zigzag >> 1) ^ -(zigzag & 1)).view("<i4")
    return _to_values(bends.cumsum(dtype="<i4").cumsum(dtype="<i4"), steps_per_unit)


def _to_values(steps: NDArray[np.int32], steps_per_unit: int) -> NDArray[np.float32]:
    return steps.astype(np.float32) / np.float32(steps_per_unit)
