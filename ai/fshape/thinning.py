"""Where an eye is thinner than the model's atlas."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Thinning:
    points: NDArray[np.float64]  # (n, 2): mm nasal of the fovea, and superior
    triangles: NDArray[np.intp]
    um: NDArray[np.float64]  # (n,): positive where the eye is thinner
