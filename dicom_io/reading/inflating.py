"""Read a deflated data set in constant memory. pydicom inflates all of it at once."""

import zlib
from typing import BinaryIO, Protocol

from dicom_io.reading.limits import too_large, truncated

_DEFLATED_CHUNK, _INFLATED_CHUNK = 1 << 14, 1 << 18
MAX_REWIND_BYTES = 1 << 17


class Stream(Protocol):
    """The part of a binary file's interface that `InflatingStream` has too."""

    def seek(self, position: int, /) -> int: ...

    def read(self, count: int, /) -> bytes: ...


class InflatingStream:
    """The inflated bytes of a deflated stream. It can seek forwards, and a short way back.

    Its methods raise UnreadableError if the stream is damaged, or inflates to over `max_bytes`.
    """

    def __init__(self, deflated: BinaryIO, max_bytes: int) -> None:
        self._deflated, self._max_bytes = deflated, max_bytes
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._window, self._end = b"", 0  # the last bytes inflated, and the position after them
        self._position = 0

    def seek(self, position: int, /) -> int:
        """Move to `position`, or to the end if that comes first, and return the new position."""
        if position < self._end - len(self._window):
            raise truncated()
        self._check_size(position)  # a stated length is refused without the wait
        while position > self._end and self._inflate():
            pass
        self._position = min(position, self._end)
        return self._position

    def read(self, count: int, /) -> bytes:
        """Read `count` bytes, or as many as are left."""
        parts = []
        while count and (self._position < self._end or self._inflate()):
            start = self._position - self._end + len(self._window)
            parts.append(part := self._window[start : start + count])
            self._position, count = self._position + len(part), count - len(part)
        return b"".join(parts)

    def _inflate(self) -> bool:
        """Add the next bytes to the window. Return False at the end of the stream."""
        while not self._inflater.eof:
            deflated = self._inflater.unconsumed_tail or self._deflated.read(_DEFLATED_CHUNK)
            try:
                chunk = self._inflater.decompress(deflated, _INFLATED_CHUNK)
            except zlib.error as error:
                raise truncated() from error
            if chunk:
                self._window = self._window[-MAX_REWIND_BYTES:] + chunk
                self._end += len(chunk)
                self._check_size(self._end)
                return True
            if not (deflated or self._inflater.eof):
                raise truncated()
        return False

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise too_large(f"inflates past the limit of {self._max_bytes >> 20} MB")
