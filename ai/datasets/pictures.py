"""What the sets that come as picture files share: an `index.csv`, images and masks."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.core.errors import UserError
from ai.core.tables import read_rows
from ai.datasets.example import reading

_PARTS = ("train", "test")


def read_index(folder: Path, *needed: str, optional: tuple[str, ...] = ()) -> list[dict[str, str]]:
    """The rows of `index.csv`. Each has a `split`, and a value in every needed column."""
    rows = dict(read_rows(folder / "index.csv", (*needed, *optional, "split")))
    for where, row in rows.items():
        if not (all(row[column] for column in needed) and row["split"].lower() in _PARTS):
            raise UserError(f"{where} needs its {', '.join(needed)}, and 'train' or 'test'.")
    return list(rows.values())


def split_by(rows: list[dict[str, str]], person_column: str) -> tuple[list[str], list[str]]:
    train, test = (
        sorted({row[person_column] for row in rows if row["split"].lower() == part})
        for part in _PARTS
    )
    return train, test


def read_image(folder: Path, name: str) -> NDArray[np.uint8]:
    with reading(path := folder / f"images/{name}.jpg"):
        return np.asarray(Image.open(path).convert("L"))


def read_mask(
    folder: Path, name: str, meaning: NDArray[np.uint8], shape: tuple[int, ...]
) -> NDArray[np.uint8]:
    """Each pixel's possible fluid classes, given those of each mask value."""
    with reading(path := folder / f"masks/{name}.png"):
        fluid: NDArray[np.uint8] = meaning[np.asarray(Image.open(path))]
    if fluid.shape != shape:
        raise UserError(f"{path} is not one number for each pixel of its image.")
    return fluid
