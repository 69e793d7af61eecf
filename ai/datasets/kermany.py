"""Lesion outlines (Koshaev, 2025) on B-scans of Kermany et al., Cell 172(5), 2018."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.anatomy import BM, ILM, ISE_OS, ISM_ISE
from ai.datasets.example import Example, May, unbounded

CREDIT = "Fluid: images of Kermany et al., Cell 172(5), 2018, outlined by Koshaev, 2025; CC BY 4.0"
AXIAL_MM = 0.00387

# By mask value: nothing, cyst, lamellar rupture, subretinal fluid, RPE elevation,
# hyper-reflective material (which takes in some PED), traction, vitreous detachment.
_MEANING = np.array(
    [May.DRY, May.IRF, May.DRY | May.IRF, May.SRF, May.PED, May.DRY | May.PED, May.DRY, May.DRY],
    np.uint8,
)


def people_in(folder: Path, split: str) -> list[str]:
    return sorted({row["patient"] for row in _index(folder) if row["split"] == split})


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    for row in _index(folder):
        if row["patient"] in people:
            image = np.asarray(Image.open(folder / f"images/{row['id']}.jpg").convert("L"))
            fluid = _MEANING[np.asarray(Image.open(folder / f"masks/{row['id']}.png"))]
            # No spacing is published. Spectralis has two, and only the finer makes wide images.
            lateral_mm = 0.0057 if image.shape[1] > 1000 else 0.01133
            yield Example(row["patient"], image, AXIAL_MM, lateral_mm, *_bounds(fluid), fluid)


def _index(folder: Path) -> list[dict[str, str]]:
    with (folder / "index.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _bounds(fluid: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """No layer is traced here, but each lesion says something of the surfaces around it."""
    highest, lowest = unbounded(fluid.shape[1])
    at, top, bottom = _extent(fluid == May.IRF)
    lowest[ILM, at], highest[ISM_ISE, at] = top, bottom - 2
    at, top, bottom = _extent(fluid == May.SRF)
    lowest[ISM_ISE, at], highest[ISE_OS, at] = top, bottom - 2
    at, top, bottom = _extent(fluid == May.PED)
    lowest[ISE_OS, at], highest[BM, at], lowest[BM, at] = top + 2, bottom - 2, bottom + 3
    return highest, lowest


def _extent(
    mask: NDArray[np.bool_],
) -> tuple[NDArray[np.bool_], NDArray[np.intp], NDArray[np.intp]]:
    """The columns that a lesion touches, and its first and last row in each."""
    at = np.asarray(mask.any(0))
    return at, mask.argmax(0)[at], len(mask) - 1 - mask[::-1].argmax(0)[at]
