"""Read one Spectralis cube with drusen (MedVisBonn/OCT-Annotation-Tool), used only for testing."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Eye
from ai.core.volume import Raster, Volume
from ai.datasets.example import reading

_RASTER = Raster(0.08946, 0.003872, 0.011182)


def read_cube(folder: Path) -> tuple[Volume, NDArray[np.float32]]:
    """Return the cube, and Bruch's membrane as an expert traced it."""
    with reading(path := folder / "volume.npz"), np.load(path) as file:
        return Volume(file["images"], _RASTER, Eye.RIGHT, ""), file["bm"].astype(np.float32)
