"""Read the lesion outlines of Koshaev, 2025, on B-scans of Kermany et al., Cell 172(5), 2018."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ai.datasets.example import AllowedClasses, Example
from ai.datasets.label_map import lesion_bounds
from ai.datasets.pictures import read_image, read_index, read_mask, split_by

CREDIT = "Fluid: images of Kermany et al., Cell 172(5), 2018, outlined by Koshaev, 2025; CC BY 4.0"
AXIAL_MM = 0.00387

# By mask value: background, cyst, lamellar rupture, subretinal fluid, RPE elevation,
# hyper-reflective material (which includes some PED), traction, vitreous detachment.
_CLASSES = np.array(
    [
        AllowedClasses.DRY,
        AllowedClasses.IRF,
        AllowedClasses.DRY | AllowedClasses.IRF,
        AllowedClasses.SRF,
        AllowedClasses.PED,
        AllowedClasses.DRY | AllowedClasses.PED,
        AllowedClasses.DRY,
        AllowedClasses.DRY,
    ],
    np.uint8,
)


def split(folder: Path) -> tuple[list[str], list[str]]:
    return split_by(read_index(folder, "id", "patient"), "patient")


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield B-scans with outlined fluid. Their surfaces are bounded only by the lesions."""
    for row in read_index(folder, "id", "patient"):
        if row["patient"] in people:
            image = read_image(folder, name := row["id"])
            fluid = read_mask(folder, name, _CLASSES, image.shape)
            # No spacing is published. Of the two that Spectralis has, the finer gives wide images.
            lateral_mm = 0.0057 if image.shape[1] > 1000 else 0.01133
            scan, bounds = (image[None], 0, AXIAL_MM, lateral_mm), lesion_bounds(fluid)
            disease = name.partition("-")[0] if "-" in name else ""  # as in DME-5171738-38
            yield Example(
                row["patient"], *scan, *bounds, fluid, has_layers=False, name=name, disease=disease
            )
