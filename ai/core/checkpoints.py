"""Save each finished step of a long job, so that an interrupted run can resume."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class Checkpoints:
    """A disk cache of the arrays that a job's steps return. With no folder, nothing is saved."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def once(self, inputs: Iterable[str | bytes], step: Callable[[], Arrays]) -> Arrays:
        """Return the saved result of `step`, or run it and save the result.

        The cache key is a hash of `inputs` and the package version, so changed inputs run it again.
        """
        if self._folder is None:
            return step()
        digest = hashlib.sha256(version("octopacs").encode())
        for each in inputs:
            digest.update(hashlib.sha256(each.encode() if isinstance(each, str) else each).digest())
        path = self._folder / f"{digest.hexdigest()}.npz"
        if path.exists():
            with np.load(path) as saved:
                return dict(saved)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' maps
        arrays, partial = step(), path.with_suffix(".partial.npz")
        np.savez(partial, allow_pickle=False, **arrays)
        partial.replace(path)
        return arrays

    def clear(self) -> None:
        """Delete the saved steps, and the folder if it is then empty."""
        if self._folder is None:
            return
        for path in self._folder.glob(f"{'[0-9a-f]' * 64}.*npz"):
            path.unlink()
        with suppress(OSError):  # the folder stays if it holds other files
            self._folder.rmdir()
