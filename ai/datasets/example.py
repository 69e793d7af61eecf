"""A training example: one B-scan with labels that may be partial."""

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

FAR = 1e4  # a row so far outside the image that a bound there has no effect

LARGEST_DRUSE_UM = 60  # in height; a taller RPE elevation may be real but not outlined
HEALTHY, CONTROL = "healthy", "control"

Bounds = tuple[NDArray[np.float32], NDArray[np.float32]]  # `Example.highest` and `.lowest`


class AllowedClasses(IntFlag):
    """A bit mask of the fluid classes that a pixel may have, in the network's class order."""

    DRY = 1
    IRF = 2
    SRF = 4
    PED = 8
    ANY = 15


@dataclass(frozen=True)
class Example:
    """A labelled B-scan. Each surface lies between the rows `highest` and `lowest`.

    The two are equal where the surface was traced. Likewise, `fluid` allows a pixel several classes
    where its label is uncertain.
    """

    person: str
    stack: NDArray[Any]  # the B-scan, among its neighbours if the set has them
    index: int  # of the B-scan in `stack`
    axial_mm: float
    lateral_mm: float
    highest: NDArray[np.float32]  # (8, columns)
    lowest: NDArray[np.float32]
    fluid: NDArray[np.uint8]  # (rows, columns) of AllowedClasses
    has_layers: bool = True  # False if its only bounds are those that its lesions imply
    mistakes: NDArray[np.bool_] | None = None  # pixels whose fluid the teacher model got wrong
    name: str = ""  # of its file, if the set has one for each B-scan
    disease: str = ""  # as the set names it; HEALTHY and CONTROL have neither IRF nor SRF
    # The fluids outlined on this B-scan, if its set outlines only some on each. Such a set
    # outlines drusen but seldom a larger RPE elevation, so its background always allows PED.
    outlined: frozenset[Fluid] | None = None

    @property
    def image(self) -> NDArray[Any]:
        return np.asarray(self.stack[self.index])


def unbounded(columns: int) -> Bounds:
    """Bounds for a B-scan whose surfaces are all unknown."""
    far = np.full((len(SURFACES), columns), FAR, np.float32)
    return -far, far


def traced(surfaces: NDArray[np.float32]) -> Bounds:
    """Bounds that fix each surface where it was traced, and leave it free where it is NaN."""
    return np.nan_to_num(surfaces, nan=-FAR), np.nan_to_num(surfaces, nan=FAR)


def traced_but_ise_os(surfaces: NDArray[np.float32]) -> Bounds:
    """Like `traced`, but bound ISE/OS to between 6.5 and 8 rows above Bruch's membrane.

    This is for sets whose ISE/OS is another line than Duke's. Theirs lies 9 to 12 rows above
    Bruch's membrane, and Duke's 6.7 to 7.5.
    """
    ranges = np.stack([surfaces, surfaces])
    ranges[:, ISE_OS] = np.maximum(surfaces[BM] - np.array([[8], [6.5]]), surfaces[ISM_ISE])
    return traced(ranges[0])[0], traced(ranges[1])[1]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises for a damaged or wrong file into a UserError that names it."""
    try:
        yield
    except (MemoryError, UserError):
        raise
    except KeyError as error:
        raise UserError(f"{path} lacks {error.args[0]}.") from error
    except Exception as error:
        raise UserError(f"{path} cannot be read: {error}.") from error
