"""Read the Duke diabetic macular oedema set (Chiu et al., Biomed. Opt. Express 6(4):1172, 2015)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.io import loadmat

from ai.core.anatomy import SURFACES, Eye
from ai.core.errors import UserError
from ai.core.volume import Raster, Volume
from ai.datasets.example import AllowedClasses, Example, reading, traced

CREDIT = "Duke DME: Chiu et al., Biomed. Opt. Express 6(4):1172, 2015; research and education only"
AXIAL_MM, LATERAL_MM = 0.00387, 0.01133
_BETWEEN_MM = 0.123
TEST_SUBJECTS = ("6", "7", "8", "9", "10")
_VARIABLES = ("images", "manualFluid1", "manualLayers1", "manualLayers2")


@dataclass(frozen=True)
class DukeBscan:
    """A labelled B-scan, with both experts' surfaces and the first expert's fluid outline."""

    image: NDArray[np.uint8]
    experts: NDArray[np.float32]  # (2, 8, columns): ordered rows, NaN in untraced columns
    fluid: NDArray[np.bool_]


def split(folder: Path) -> tuple[list[str], list[str]]:
    found = (path.stem.removeprefix("Subject_") for path in folder.glob("Subject_[0-9][0-9].mat"))
    return sorted({name.lstrip("0") for name in found} - set(TEST_SUBJECTS)), list(TEST_SUBJECTS)


def read_subject(folder: Path, subject: str) -> Iterator[DukeBscan]:
    """Yield the labelled B-scans of one subject's eye."""
    with reading(path := (folder / f"Subject_{subject:0>2}.mat").resolve(strict=True)):
        mat = loadmat(path, variable_names=_VARIABLES)
        images, fluid, *layers = (mat[name] for name in _VARIABLES)
        experts = np.stack(layers) - 1  # MATLAB counts from 1
    if experts.shape[1:] != (len(SURFACES), *images.shape[1:]) or fluid.shape != images.shape:
        raise UserError(f"In {path}, the labels do not have the shape of the images.")
    for index in np.flatnonzero(np.isfinite(experts).any((0, 1, 2))):
        if not np.isfinite(experts[..., index]).any(2).all():
            raise UserError(f"In {path}, B-scan {index + 1} needs all surfaces from both experts.")
        yield DukeBscan(
            images[..., index].astype(np.uint8),
            np.stack([_fill_gaps(expert[..., index]) for expert in experts]),
            fluid[..., index] > 0,
        )


def read_cube(folder: Path, subject: str) -> Volume:
    """Read all B-scans of one subject. The set gives no laterality, so right is assumed.

    It does not say which end is superior either.
    """
    with reading(path := (folder / f"Subject_{subject:0>2}.mat").resolve(strict=True)):
        images = loadmat(path, variable_names=["images"])["images"]
    raster = Raster(_BETWEEN_MM, AXIAL_MM, LATERAL_MM, knows_up=False)
    return Volume(np.ascontiguousarray(images.transpose(2, 0, 1), np.uint8), raster, Eye.RIGHT, "")


def examples(folder: Path, people: list[str]) -> Iterator[Example]:
    """Yield the labelled B-scans, with the mean of the two experts' surfaces."""
    for subject in people:
        for bscan in read_subject(folder, subject):
            surfaces = bscan.experts.mean(0)
            fluid = _fluid(bscan)
            fluid[:, np.isnan(surfaces[0])] = AllowedClasses.ANY
            stack = bscan.image[None]
            yield Example(subject, stack, 0, AXIAL_MM, LATERAL_MM, *traced(surfaces), fluid)


def _fill_gaps(surfaces: NDArray[np.float64]) -> NDArray[np.float32]:
    """Interpolate each surface's gaps, as the paper does, and keep the columns that all span."""
    columns = np.arange(surfaces.shape[1])
    filled = [
        np.interp(columns, columns[known], rows[known], left=np.nan, right=np.nan)
        for rows, known in zip(surfaces, np.isfinite(surfaces), strict=True)
    ]
    ordered = np.maximum.accumulate(filled).astype(np.float32)
    ordered[:, np.isnan(ordered[-1])] = np.nan
    return ordered


def _fluid(bscan: DukeBscan) -> NDArray[np.uint8]:
    """Turn the fluid outlines into allowed classes. Only their darker half is surely fluid.

    The outlines include swollen tissue, and do not tell IRF from SRF.
    """
    fluid = np.full(bscan.image.shape, AllowedClasses.DRY, np.uint8)
    if bscan.fluid.any():
        smooth = ndimage.gaussian_filter(bscan.image.astype(np.float32), 1.5)
        wet = AllowedClasses.IRF | AllowedClasses.SRF
        fluid[ndimage.binary_dilation(bscan.fluid, iterations=2)] = AllowedClasses.DRY | wet
        fluid[bscan.fluid & (smooth < np.median(smooth[bscan.fluid]))] = wet
    return fluid
