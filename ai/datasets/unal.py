"""Cirrus B-scans with partly outlined lesions (Padilla-Pantoja et al., TVST 11(9):29, 2022)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ai.core.anatomy import Fluid
from ai.datasets.example import CONTROL, AllowedClasses, Example
from ai.datasets.label_map import lesion_bounds
from ai.datasets.pictures import read_image, read_index, read_mask, split_by

CREDIT = "Cirrus lesions: Padilla-Pantoja et al., TVST 11(9):29, 2022; no terms stated"
AXIAL_MM, LATERAL_MM = 0.00476, 0.00952  # inferred from the pictures' size

_CYST, _SUBRETINAL, _DRUSEN, _DIFFUSE, _DOUBTFUL = 1, 3, 4, 8, 9  # mask values
_OUTLINED = {"cyst": Fluid.IRF, "fluid": Fluid.SRF, "drusen": Fluid.PED}


def split(folder: Path) -> tuple[list[str], list[str]]:
    return split_by(_index(folder), "person")


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    for row in _index(folder):
        if row["person"] in people:
            image, words = read_image(folder, row["name"]), row["outlined"].lower()
            outlined = frozenset(fluid for word, fluid in _OUTLINED.items() if word in words)
            disease = CONTROL if row["disease"].lower() == CONTROL else row["disease"].upper()
            meaning = np.full(_DOUBTFUL + 1, _background(outlined, disease), np.uint8)
            meaning[[_CYST, _SUBRETINAL, _DRUSEN]] = (
                AllowedClasses.IRF,
                AllowedClasses.SRF,
                AllowedClasses.PED,
            )
            meaning[[_DIFFUSE, _DOUBTFUL]] = (
                AllowedClasses.DRY | AllowedClasses.IRF | AllowedClasses.SRF
            )
            fluid = read_mask(folder, row["name"], meaning, image.shape)
            place = image[None], 0, AXIAL_MM, LATERAL_MM
            yield Example(
                row["person"],
                *place,
                *lesion_bounds(fluid),
                fluid,
                has_layers=False,
                name=row["name"],
                disease=disease,
                outlined=outlined,
            )


def _background(outlined: frozenset[Fluid], disease: str) -> int:
    """A class that nobody outlined on a B-scan may lie anywhere on it."""
    may = AllowedClasses.DRY | AllowedClasses.PED
    if disease != CONTROL:
        may |= sum(AllowedClasses[fluid] for fluid in {Fluid.IRF, Fluid.SRF} - outlined)
    return may


def _index(folder: Path) -> list[dict[str, str]]:
    return read_index(folder, "name", "person", "disease", optional=("outlined",))
