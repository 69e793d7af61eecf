"""One labelled B-scan, in a form that can say what a data set does not know."""

from dataclasses import dataclass
from enum import IntFlag

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import SURFACES

FAR = 1e4  # a bound this many rows away bounds nothing


class May(IntFlag):
    """The fluid classes that a pixel may have, a bit for each in the network's order."""

    DRY = 1
    IRF = 2
    SRF = 4
    PED = 8
    ANY = 15


@dataclass(frozen=True)
class Example:
    """Each surface lies from `highest` to `lowest`; where it was traced, the two are equal."""

    person: str
    image: NDArray[np.uint8]
    axial_mm: float
    lateral_mm: float
    highest: NDArray[np.float32]  # (8, columns)
    lowest: NDArray[np.float32]
    fluid: NDArray[np.uint8]  # (rows, columns) of May


def unbounded(columns: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    far = np.full((len(SURFACES), columns), FAR, np.float32)
    return -far, far


def traced(surfaces: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Bounds for traced surfaces, which are NaN where they were not traced."""
    return np.nan_to_num(surfaces, nan=-FAR), np.nan_to_num(surfaces, nan=FAR)
