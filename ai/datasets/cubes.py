"""Read four Spectralis cubes, healthy or with drusen, that have ETDRS means but no outlines."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ai.core.anatomy import Eye
from ai.core.volume import Raster, Volume
from ai.datasets.example import HEALTHY, AllowedClasses, Example, reading, unbounded

CREDIT = (
    "Spectralis cubes: github.com/parth-pathak/Segmentation-of-OCT-Scan-Images; no terms stated"
)
_TEST = ("amd2", "healthy2")


@dataclass(frozen=True)
class DeviceCube:
    """A cube, with the ETDRS grid and thickness values that the device's own software gave it."""

    volume: Volume
    grid_center: tuple[float, float]  # the device's, as (B-scan, column); may miss the fovea
    etdrs_um: dict[str, float]  # the device's total thickness, by zone


def split(folder: Path) -> tuple[list[str], list[str]]:
    names = sorted(path.stem for path in folder.glob("[!.]*.npz"))
    return [n for n in names if n not in _TEST], [n for n in names if n in _TEST]


def read_cube(folder: Path, name: str) -> DeviceCube:
    """Read one cube, and flip it and its grid center into the orientation that `Raster` defines."""
    with reading(path := folder / f"{name}.npz"), np.load(path) as file:
        images, lines, eye = file["images"], file["lines"], Eye(str(file["eye"]))
        if not file["inferior_first"]:
            images, lines = images[::-1], lines[::-1]
        (x, y), (count, _, columns) = file["grid_center"], images.shape
        bscan = (y - lines[0, 1]) / (lines[-1, 1] - lines[0, 1]) * (count - 1)
        column = (x - lines[0, 0]) / (lines[0, 2] - lines[0, 0]) * (columns - 1)
        if eye == Eye.LEFT:  # column 0 must be temporal
            images, column = images[..., ::-1], columns - 1 - column
        raster = Raster(*file["spacing_mm"].tolist())
        etdrs_um = dict(zip(file["etdrs_zones"].tolist(), file["etdrs_um"].tolist(), strict=True))
    volume = Volume(images, raster, eye, "Heidelberg Engineering")
    return DeviceCube(volume, (float(bscan), float(column)), etdrs_um)


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield B-scans with no traced surfaces. A healthy eye's are labelled dry throughout."""
    for name in people:
        volume, is_healthy = read_cube(folder, name).volume, name.startswith(HEALTHY)
        count, rows, columns = volume.bscans.shape
        allowed = AllowedClasses.DRY if is_healthy else AllowedClasses.ANY
        fluid = np.broadcast_to(np.uint8(allowed), (rows, columns))
        for index in range(count):
            scan = volume.bscans, index, volume.raster.axial_mm, volume.raster.lateral_mm
            bounds, disease = unbounded(columns), HEALTHY if is_healthy else "AMD"
            yield Example(name, *scan, *bounds, fluid, has_layers=False, disease=disease)
