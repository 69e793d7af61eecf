"""Read the healthy Spectralis eyes of Tian et al., PLoS ONE 10(8):e0133908, 2015."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import SURFACES
from ai.core.errors import UserError
from ai.datasets.example import AllowedClasses, Example, reading, traced_but_ise_os

CREDIT = "Healthy eyes: Tian et al., PLoS ONE 10(8):e0133908, 2015; CC BY 4.0"
AXIAL_MM = 0.00387
LATERAL_MM = 0.01133  # not published; assumed from the device and the image width
TEST_SUBJECTS = ("6", "7")


def split(folder: Path) -> tuple[list[str], list[str]]:
    found = (path.stem.removeprefix("subject_") for path in folder.glob("subject_[0-9][0-9].npz"))
    return sorted({name.lstrip("0") for name in found} - set(TEST_SUBJECTS)), list(TEST_SUBJECTS)


def read_subject(folder: Path, subject: str) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Read a subject's B-scans and their surfaces (n, 8, columns), with any crossing removed."""
    path = folder / f"subject_{subject:0>2}.npz"
    with reading(path), np.load(path) as file:
        images, surfaces = file["images"], file["surfaces"]
    if images.ndim != 3 or surfaces.shape != (len(images), len(SURFACES), images.shape[2]):
        raise UserError(f"{path} needs images (n, rows, columns) and surfaces (n, 8, columns).")
    return images, np.maximum.accumulate(surfaces, 1).astype(np.float32)


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    for subject in people:
        for image, surfaces in zip(*read_subject(folder, subject), strict=True):
            bounds = traced_but_ise_os(surfaces)
            dry = np.full(image.shape, AllowedClasses.DRY, np.uint8)
            yield Example(subject, image[None], 0, AXIAL_MM, LATERAL_MM, *bounds, dry)
