"""Measure the memory that a block of code allocates."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def allocating_under(megabytes):
    """Fail if Python and numpy, in any thread, hold this much more at any time in the block."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()
