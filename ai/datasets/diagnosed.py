"""Read OCTID (Zeiss Cirrus) and OCTDL (Optovue): B-scans with a diagnosis and no outlines.

A healthy B-scan is labelled dry throughout. The rest are useful only once a teacher model labels
them. Neither set's index names people, so each image counts as one person.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ai.datasets.example import HEALTHY, AllowedClasses, Example, unbounded
from ai.datasets.pictures import read_image, read_index, split_by

OCTID_CREDIT = "OCTID: Gholami et al., Comput. Electr. Eng. 81:106532, 2020; terms unclear"
OCTDL_CREDIT = "OCTDL: Kulyabin et al., Sci. Data 11:365, 2024; CC BY 4.0"


def split(folder: Path) -> tuple[list[str], list[str]]:
    return split_by(read_index(folder, "name", "diagnosis"), "name")


def octid_examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield OCTID's B-scans, each of which is 2 mm deep and 6 mm wide."""
    return _examples(folder, people, lambda rows, columns: (2 / rows, 6 / columns))


def octdl_examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield OCTDL's B-scans, with a rough spacing for images at half width.

    The true spacing varies and is not published.
    """
    return _examples(folder, people, lambda rows, columns: (0.004, 0.02))


def _examples(
    folder: Path, people: list[str], spacing_mm: Callable[[int, int], tuple[float, float]]
) -> Iterator[Example]:
    for row in read_index(folder, "name", "diagnosis"):
        if (name := row["name"]) in people:
            image, is_healthy = read_image(folder, name), row["diagnosis"].lower() == HEALTHY
            allowed = AllowedClasses.DRY if is_healthy else AllowedClasses.ANY
            fluid = np.broadcast_to(np.uint8(allowed), image.shape)
            scan, bounds = (image[None], 0, *spacing_mm(*image.shape)), unbounded(image.shape[1])
            disease = HEALTHY if is_healthy else row["diagnosis"].upper()
            yield Example(name, *scan, *bounds, fluid, has_layers=False, name=name, disease=disease)
