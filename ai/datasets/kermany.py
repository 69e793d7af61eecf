"""Lesion outlines (Koshaev, 2025) on B-scans of Kermany et al., Cell 172(5), 2018."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ai.datasets.example import Example, May, reading
from ai.datasets.label_map import lesion_bounds
from ai.errors import UserError
from ai.tables import read_rows

CREDIT = "Fluid: images of Kermany et al., Cell 172(5), 2018, outlined by Koshaev, 2025; CC BY 4.0"
AXIAL_MM = 0.00387

# By mask value: nothing, cyst, lamellar rupture, subretinal fluid, RPE elevation,
# hyper-reflective material (which takes in some PED), traction, vitreous detachment.
_MEANING = np.array(
    [May.DRY, May.IRF, May.DRY | May.IRF, May.SRF, May.PED, May.DRY | May.PED, May.DRY, May.DRY],
    np.uint8,
)


def split(folder: Path) -> tuple[list[str], list[str]]:
    rows = _index(folder)
    train, test = (
        sorted({row["patient"] for row in rows if row["split"].lower() == part})
        for part in ("train", "test")
    )
    return train, test


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    for row in _index(folder):
        if row["patient"] in people:
            with reading(path := folder / f"images/{row['id']}.jpg"):
                image = np.asarray(Image.open(path).convert("L"))
            with reading(path := folder / f"masks/{row['id']}.png"):
                fluid = _MEANING[np.asarray(Image.open(path))]
            if fluid.shape != image.shape:
                raise UserError(f"{path} is not one number for each pixel of its image.")
            # No spacing is published. Spectralis has two, and only the finer makes wide images.
            lateral_mm = 0.0057 if image.shape[1] > 1000 else 0.01133
            place, bounds = (image[None], 0, AXIAL_MM, lateral_mm), lesion_bounds(fluid)
            yield Example(row["patient"], *place, *bounds, fluid, has_layers=False)


def _index(folder: Path) -> list[dict[str, str]]:
    rows = dict(read_rows(folder / "index.csv", ("id", "patient", "split")))
    for where, row in rows.items():
        if not (row["id"] and row["patient"] and row["split"].lower() in ("train", "test")):
            raise UserError(f"{where} needs an id, a patient, and 'train' or 'test'.")
    return list(rows.values())
