"""Healthy Spectralis eyes (Tian et al., PLoS ONE 10(8):e0133908, 2015)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import BM, ISE_OS, ISM_ISE
from ai.datasets.example import Example, May, traced

CREDIT = "Healthy eyes: Tian et al., PLoS ONE 10(8):e0133908, 2015; CC BY 4.0"
AXIAL_MM = 0.00387
LATERAL_MM = 0.01133  # not published; assumed from the device and the image width
TEST_SUBJECTS = ("6", "7")


def read_subject(folder: Path, subject: str) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """B-scans and their surfaces, (n, 8, columns), put in order where they cross."""
    with np.load(folder / f"subject_{subject:0>2}.npz") as file:
        return file["images"], np.maximum.accumulate(file["surfaces"], 1).astype(np.float32)


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    for subject in people:
        for image, surfaces in zip(*read_subject(folder, subject), strict=True):
            highest, lowest = traced(surfaces)
            # This set traces another line than Duke's ISE/OS: on the training eyes it lies 10 to
            # 12 rows above Bruch's membrane, and Duke's 6.7 to 7.5. So only a range is taught.
            highest[ISE_OS] = np.maximum(surfaces[BM] - 8, surfaces[ISM_ISE])
            lowest[ISE_OS] = np.maximum(surfaces[BM] - 6.5, surfaces[ISM_ISE])
            dry = np.full(image.shape, May.DRY, np.uint8)
            yield Example(subject, image, AXIAL_MM, LATERAL_MM, highest, lowest, dry)
