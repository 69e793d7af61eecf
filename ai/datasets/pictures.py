"""Read data sets that are stored as image files: an `index.csv`, JPEG images and PNG masks."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.core.errors import UserError
from ai.core.tables import read_rows
from ai.datasets.example import reading

_PARTS = ("train", "test")


def read_index(
    folder: Path, *required: str, optional: tuple[str, ...] = ()
) -> list[dict[str, str]]:
    """Read `index.csv`. Each row must have a `split`, and a value in every required column.

    An `optional` column must exist, but may be empty.
    """
    rows = dict(read_rows(folder / "index.csv", (*required, *optional, "split")))
    for where, row in rows.items():
        if not (all(row[column] for column in required) and row["split"].lower() in _PARTS):
            names = ", ".join(required)
            raise UserError(f"{where} needs its {names}, and a split of 'train' or 'test'.")
    return list(rows.values())


def split_by(rows: list[dict[str, str]], person_column: str) -> tuple[list[str], list[str]]:
    """List the people in the index's train rows, and those in its test rows."""
    train, test = (
        sorted({row[person_column] for row in rows if row["split"].lower() == part})
        for part in _PARTS
    )
    return train, test


def read_image(folder: Path, name: str) -> NDArray[np.uint8]:
    with reading(path := folder / f"images/{name}.jpg"):
        return np.asarray(Image.open(path).convert("L"))


def read_mask(
    folder: Path, name: str, classes: NDArray[np.uint8], shape: tuple[int, ...]
) -> NDArray[np.uint8]:
    """Read a mask as each pixel's allowed fluid classes. `classes` gives them by mask value."""
    with reading(path := folder / f"masks/{name}.png"):
        fluid: NDArray[np.uint8] = classes[np.asarray(Image.open(path))]
    if fluid.shape != shape:
        raise UserError(f"{path} must be a single-channel mask of its image's size.")
    return fluid
