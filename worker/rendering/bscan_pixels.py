"""A scan's B-scans at their own resolution, and their en-face projection, for the viewer."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from dicom_io.core.errors import ReadError
from dicom_io.reading.header import pixel_spacing
from dicom_io.reading.pixels import read_frames
from dicom_io.reading.scan import read_tomogram_header

_WINDOW_FRAMES = 16  # about this many B-scans set the grey window


@dataclass(frozen=True)
class BscanPixels:
    """A source object's decoded frames, in its own order and direction."""

    header: Dataset
    frames: NDArray[Any]
    spacing_mm: tuple[float, float] | None  # axial and lateral; None if the header has none usable

    @classmethod
    def read(cls, source: Path) -> Self:
        """Decode a tomogram of any scan pattern, or raise ReadError."""
        header, spacing_mm = read_tomogram_header(source), None
        with suppress(ReadError):
            axial_mm, lateral_mm = pixel_spacing(header)[0].tolist()
            spacing_mm = axial_mm, lateral_mm
        return cls(header, read_frames(source, header), spacing_mm)

    def gray(self, frame: int) -> NDArray[np.uint8]:
        """Return a B-scan as 0-255, in one window for the whole scan. `frame` counts from 0."""
        return to_gray(self.frames[frame], *self._window)

    @cached_property
    def projection(self) -> NDArray[np.uint8]:
        """The mean of each A-scan, as (frames, columns).

        Each B-scan is divided by its median, because their brightness varies more than vessels do.
        """
        means = self.frames[:, ::2].mean(1, dtype=np.float32)
        means /= np.median(means, axis=1, keepdims=True).clip(1e-6)
        spread = 3 * float(np.ptp(np.percentile(means, (25, 75))))  # a dark border has no say
        return to_gray(means, 1 - spread, 1 + spread)

    @cached_property
    def _window(self) -> tuple[float, float]:
        step = max(1, len(self.frames) // _WINDOW_FRAMES)
        return gray_window(self.frames[::step])


def gray_window(bscans: NDArray[Any]) -> tuple[float, float]:
    """Return the values to show as black and white. Some devices pad with their highest value."""
    sample = bscans[:, ::2, ::4]
    tissue = sample[sample < sample.max()]
    low, high = np.percentile(tissue if tissue.size else sample, (1, 99.9))
    return (low, high) if high > low else (low, float(sample.max()))


def to_gray(values: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    """Scale values to 0-255 between `low` and `high`."""
    scale = np.float32(255 / ((high - low) or 1))
    return np.asarray(((values - np.float32(low)) * scale).clip(0, 255), np.uint8)
