"""Keep each finished step of a long job, so that running it again goes on from there."""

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
    """Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def once(self, inputs: Iterable[str | bytes], step: Callable[[], Arrays]) -> Arrays:
        """A step is known by its inputs, so a changed one is never taken for done."""
        if self._folder is None:
            return step()
        digest = hashlib.sha256(version("octopacs").encode())
        for each in inputs:
            digest.update(hashlib.sha256(each.encode() if isinstance(each, str) else each).digest())
        path = self._folder / f"{digest.hexdigest()}.npz"
        if path.exists():
            with np.load(path) as kept:
                return dict(kept)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' maps
        arrays, partial = step(), path.with_suffix(".partial.npz")
        np.savez(partial, allow_pickle=False, **arrays)
        partial.replace(path)
        return arrays

    def clear(self) -> None:
        if self._folder is None:
            return
        for path in self._folder.glob(f"{'[0-9a-f]' * 64}.*npz"):
            path.unlink()
        with suppress(OSError):  # it stays if the user has put something there
            self._folder.rmdir()
