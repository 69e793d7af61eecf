"""Encode a SEG's Pixel Data as it is written, since it is larger than the labels that it shows."""

from collections.abc import Sequence
from io import SEEK_CUR, SEEK_END, SEEK_SET, BufferedIOBase

import numpy as np
from numpy.typing import NDArray
from pydicom import config

config.settings.buffered_read_size = 1 << 16  # pydicom would copy a stream 8 kB at a time


class PixelStream(BufferedIOBase):
    """A read-only stream of `frames`, each a B-scan's index in `labels` and a segment's number.

    A frame has a bit for each pixel, or, given a `fractional` value, a byte of 0 or that value.
    """

    def __init__(
        self, labels: NDArray[np.uint8], frames: Sequence[tuple[int, int]], fractional: int | None
    ) -> None:
        self._labels, self._frames, self._fractional = labels, frames, fractional
        self._frame_bytes: int = labels[0].size // (1 if fractional else 8)
        size = self._frame_bytes * len(frames)
        self._size, self._position = int(size + size % 2), 0
        self._last = -1, b""  # the number and the bytes of the frame that was read last

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = SEEK_SET, /) -> int:
        origins = {SEEK_SET: 0, SEEK_CUR: self._position, SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        end = self._size if size is None or size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < end:
            number, start = divmod(self._position, self._frame_bytes)
            if self._last[0] != number:
                self._last = number, self._encode(number)
            parts.append(self._last[1][start : start + end - self._position])
            self._position += len(parts[-1])
        return b"".join(parts)

    def _encode(self, number: int) -> bytes:
        if number == len(self._frames):
            return b"\0"  # the padding to an even length
        index, segment = self._frames[number]
        mask: NDArray[np.bool_] = self._labels[index] == segment
        if self._fractional:
            return (mask * np.uint8(self._fractional)).tobytes()
        return np.packbits(mask, bitorder="little").tobytes()
