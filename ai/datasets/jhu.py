"""Read the JHU archive of healthy and MS eyes (He et al., Data in Brief 22:601, 2019)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.io import loadmat

from ai.core.errors import UserError
from ai.datasets.example import AllowedClasses, Example, reading, traced_but_ise_os

CREDIT = "JHU: He et al., Data in Brief 22:601, 2019; CC BY-NC-ND, non-commercial research"
_TEST = {*(f"hc{n:02}" for n in range(1, 9)), *(f"ms{n:02}" for n in range(1, 13))}
# Where our eight surfaces are in a file of nine, or of eleven slots of which two are empty.
# The external limiting membrane is left out.
_INDEXES = {9: [0, 1, 2, 3, 4, 6, 7, 8], 11: [0, 1, 3, 4, 5, 7, 8, 9]}


def split(folder: Path) -> tuple[list[str], list[str]]:
    names = sorted({_person(path) for path in folder.rglob("[!.]*.vol")})
    return [n for n in names if n not in _TEST], [n for n in names if n in _TEST]


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield the traced B-scans of each Spectralis .vol file, with surfaces from its .mat file."""
    from eyepy import import_heyex_vol  # takes seconds to import, and only this set needs it

    for path in sorted(folder.rglob("[!.]*.vol")):
        if (person := _person(path)) not in people:
            continue
        with reading(path):
            volume = import_heyex_vol(path)
            bscans, spacing = volume.data, (volume.scale_y, volume.scale_x)
        delineation = next((p for p in folder.rglob("*.mat") if p.stem == path.stem), None)
        if delineation is None:
            raise UserError(f"{path} has no delineation: {path.stem}.mat is not in {folder}.")
        # Some eyes with MS have microcysts, which nobody outlined.
        cysts = 0 if person.startswith("hc") else AllowedClasses.IRF
        fluid = np.broadcast_to(np.uint8(AllowedClasses.DRY | cysts), bscans.shape[1:])
        for index, surfaces in enumerate(_read_surfaces(delineation, len(bscans), fluid.shape[1])):
            if np.isfinite(surfaces).any():
                yield Example(person, bscans, index, *spacing, *traced_but_ise_os(surfaces), fluid)


def _person(path: Path) -> str:
    return path.stem.partition("_")[0].lower()


def _read_surfaces(path: Path, count: int, columns: int) -> NDArray[np.float32]:
    """Read a delineation as surface rows, of shape (B-scans, 8, columns).

    A file holds either whole surfaces or spline control points, and counts from 1.
    """
    with reading(path):
        mat = loadmat(path)
        if "bd_pts" in mat:
            rows = np.where(mat["bd_pts"] > 0, mat["bd_pts"], np.nan).transpose(1, 2, 0)
        else:
            rows = np.array([[_spline(p, columns) for p in bscan] for bscan in mat["control_pts"]])
    if rows.shape[::2] != (count, columns) or rows.shape[1] not in _INDEXES:
        raise UserError(f"{path} does not hold nine surfaces for each B-scan of its .vol file.")
    surfaces: NDArray[np.float32] = rows[:, _INDEXES[rows.shape[1]]].astype(np.float32) - 1
    return np.maximum.accumulate(surfaces, 1)


def _spline(points: NDArray[Any], columns: int) -> NDArray[np.float64]:
    """Interpolate a surface as the authors do: by a natural cubic spline with even knots."""
    if len(points) < 2:
        return np.full(columns, np.nan)
    x, first = np.unique(points[:, 0].astype(float), return_index=True)
    knots = np.arange(len(x))
    along = np.interp(np.arange(1, columns + 1), x, knots, left=np.nan, right=np.nan)
    return np.asarray(CubicSpline(knots, points[first, 1], bc_type="natural")(along), np.float64)
