"""One labelled B-scan, in a form that can say what a data set does not know."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntFlag
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ISE_OS, ISM_ISE, SURFACES, Fluid
from ai.core.errors import UserError

FAR = 1e4  # a bound this many rows away bounds nothing

LARGEST_DRUSE_UM = 60  # high; a taller RPE elevation may be one that nobody outlined
HEALTHY, CONTROL = "healthy", "control"

Bounds = tuple[NDArray[np.float32], NDArray[np.float32]]  # highest and lowest


class AllowedClasses(IntFlag):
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
    stack: NDArray[Any]  # the B-scan, among its neighbours if the set has them
    index: int
    axial_mm: float
    lateral_mm: float
    highest: NDArray[np.float32]  # (8, columns)
    lowest: NDArray[np.float32]
    fluid: NDArray[np.uint8]  # (rows, columns) of May
    has_layers: bool = True  # False if its only bounds are those that its lesions imply
    mistakes: NDArray[np.bool_] | None = None  # pixels whose fluid the teacher got wrong
    name: str = ""  # of its file, if the set has one for each B-scan
    disease: str = ""  # in the set's own word; HEALTHY and CONTROL have neither IRF nor SRF
    # The fluids that were outlined on it, if its set outlines only some on each B-scan. Such a set
    # outlines drusen but seldom a larger RPE elevation, so `fluid` always leaves PED open.
    outlined: frozenset[Fluid] | None = None

    @property
    def image(self) -> NDArray[Any]:
        return np.asarray(self.stack[self.index])


def unbounded(columns: int) -> Bounds:
    far = np.full((len(SURFACES), columns), FAR, np.float32)
    return -far, far


def traced(surfaces: NDArray[np.float32]) -> Bounds:
    """Bounds for traced surfaces, which are NaN where they were not traced."""
    return np.nan_to_num(surfaces, nan=-FAR), np.nan_to_num(surfaces, nan=FAR)


def traced_but_ise_os(surfaces: NDArray[np.float32]) -> Bounds:
    """For sets that trace another line than Duke's ISE/OS, so that only a range can be taught.

    Theirs lies 9 to 12 rows above Bruch's membrane, and Duke's 6.7 to 7.5.
    """
    ranges = np.stack([surfaces, surfaces])
    ranges[:, ISE_OS] = np.maximum(surfaces[BM] - np.array([[8], [6.5]]), surfaces[ISM_ISE])
    return traced(ranges[0])[0], traced(ranges[1])[1]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file, whatever its parser raises for a damaged or a foreign one."""
    try:
        yield
    except (MemoryError, UserError):
        raise
    except KeyError as error:
        raise UserError(f"{path} lacks {error.args[0]}.") from error
    except Exception as error:
        raise UserError(f"{path} cannot be read: {error}.") from error
