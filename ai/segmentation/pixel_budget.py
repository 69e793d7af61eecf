"""Bound the pixels that threads work on at one time, and with them the memory."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition


class PixelBudget:
    """A semaphore that counts pixels. Work on more than the whole budget runs alone."""

    def __init__(self, pixels: int) -> None:
        self._total = self._free = pixels
        self._changed = Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        """Wait until this many pixels are free, and hold them while the block runs."""
        pixels = min(pixels, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify_all()


def return_freed_memory() -> None:
    """Have glibc, if it is the allocator, give back what it keeps in reserve for each thread."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
