"""Read the RETOUCH challenge's training volumes (Bogunović et al., IEEE TMI 38(8):1858, 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import metaimageio
import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Fluid
from ai.core.errors import UserError
from ai.core.volume import Raster
from ai.datasets.example import AllowedClasses, Example, reading
from ai.datasets.label_map import lesion_bounds

CREDIT = "RETOUCH: Bogunović et al., IEEE Trans. Med. Imaging 38(8):1858, 2019; by agreement only"
# Each vendor's volume numbers: the first, the first of the paper's test split, and the last.
_NUMBERS = {"Cirrus": (1, 16, 24), "Spectralis": (25, 40, 48), "Topcon": (49, 63, 70)}
VENDOR_OF = {
    f"TRAIN{n:03}": vendor
    for vendor, (first, _, last) in _NUMBERS.items()
    for n in range(first, last + 1)
}
_TEST = {f"TRAIN{n:03}" for _, first, last in _NUMBERS.values() for n in range(first, last + 1)}


@dataclass(frozen=True)
class RetouchVolume:
    """A RETOUCH scan and its reference fluid labels."""

    bscans: NDArray[Any]
    fluid: NDArray[np.uint8]  # 0, or 1 + the index in Fluid
    raster: Raster


def split(folder: Path) -> tuple[list[str], list[str]]:
    names = sorted(_folders(folder))
    return [n for n in names if n not in _TEST], [n for n in names if n in _TEST]


def read_volume(folder: Path, name: str) -> RetouchVolume:
    path = _folders(folder)[name]
    with reading(path):
        bscans, header = metaimageio.read(path / "oct.mhd")
        fluid, _ = metaimageio.read(path / "reference.mhd")
        lateral_mm, axial_mm, between_mm = header["ElementSpacing"].tolist()
    if fluid.shape != bscans.shape or not 0 <= fluid.min() <= fluid.max() <= len(Fluid):
        raise UserError(f"In {path}, the reference is not a volume of 0 to 3 of the scan's size.")
    if not 0 < axial_mm < lateral_mm < between_mm < 1:
        raise UserError(f"In {path}, ElementSpacing must be lateral, axial and between, in mm.")
    return RetouchVolume(bscans, fluid.astype(np.uint8), Raster(between_mm, axial_mm, lateral_mm))


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield B-scans with outlined fluid. Their surfaces are bounded only by the lesions."""
    classes = np.array([AllowedClasses.DRY, *(AllowedClasses[fluid] for fluid in Fluid)], np.uint8)
    for name in people:
        volume = read_volume(folder, name)
        spacing = volume.raster.axial_mm, volume.raster.lateral_mm
        for index, fluid in enumerate(classes[volume.fluid]):
            bounds = lesion_bounds(fluid)
            yield Example(name, volume.bscans, index, *spacing, *bounds, fluid, has_layers=False)


def _folders(folder: Path) -> dict[str, Path]:
    """Find each volume's folder at any depth, since the archives unpack into subfolders."""
    found = {path.parent.name.upper(): path.parent for path in folder.rglob("oct.mhd")}
    return {name: path for name, path in found.items() if name in VENDOR_OF}
