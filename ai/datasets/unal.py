"""Read partly outlined Cirrus B-scans (Padilla-Pantoja et al., TVST 11(9):29, 2022)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ai.core.anatomy import Fluid
from ai.datasets.example import CONTROL, AllowedClasses, Example
from ai.datasets.label_map import lesion_bounds
from ai.datasets.pictures import read_image, read_index, read_mask, split_by

CREDIT = "Cirrus lesions: Padilla-Pantoja et al., TVST 11(9):29, 2022; no terms stated"
AXIAL_MM, LATERAL_MM = 0.00476, 0.00952  # inferred from the images' size

_CYST, _SUBRETINAL, _DRUSEN, _DIFFUSE, _DOUBTFUL = 1, 3, 4, 8, 9  # mask values
_OUTLINED = {"cyst": Fluid.IRF, "fluid": Fluid.SRF, "drusen": Fluid.PED}


def split(folder: Path) -> tuple[list[str], list[str]]:
    return split_by(_index(folder), "person")


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield B-scans on which only some fluids are outlined. `Example.outlined` says which."""
    for row in _index(folder):
        if row["person"] in people:
            image, words = read_image(folder, row["name"]), row["outlined"].lower()
            outlined = frozenset(fluid for word, fluid in _OUTLINED.items() if word in words)
            disease = CONTROL if row["disease"].lower() == CONTROL else row["disease"].upper()
            classes = np.full(_DOUBTFUL + 1, _background(outlined, disease), np.uint8)
            irf, srf = AllowedClasses.IRF, AllowedClasses.SRF
            classes[[_CYST, _SUBRETINAL, _DRUSEN]] = irf, srf, AllowedClasses.PED
            classes[[_DIFFUSE, _DOUBTFUL]] = AllowedClasses.DRY | irf | srf
            fluid = read_mask(folder, row["name"], classes, image.shape)
            scan = image[None], 0, AXIAL_MM, LATERAL_MM
            yield Example(
                row["person"],
                *scan,
                *lesion_bounds(fluid),
                fluid,
                has_layers=False,
                name=row["name"],
                disease=disease,
                outlined=outlined,
            )


def _background(outlined: frozenset[Fluid], disease: str) -> int:
    """The classes allowed outside the outlines: dry, PED, and any fluid that was not outlined.

    A control has neither IRF nor SRF.
    """
    allowed = AllowedClasses.DRY | AllowedClasses.PED
    if disease != CONTROL:
        allowed |= sum(AllowedClasses[fluid] for fluid in {Fluid.IRF, Fluid.SRF} - outlined)
    return allowed


def _index(folder: Path) -> list[dict[str, str]]:
    return read_index(folder, "name", "person", "disease", optional=("outlined",))
