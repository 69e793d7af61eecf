"""The types that hold a segmentation, its uncertainty, and which of its A-scans are readable."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, Fluid, Layer
from ai.segmentation.fixed_point import STEPS_PER_ROW, round_down


@dataclass(frozen=True)
class Doubt:
    """The model's uncertainty, which decides what is measured and withheld in a diseased eye."""

    # (B-scans, columns): 0 to 1, the confidence in the retina's extent, whatever its layers
    extent_confidence: NDArray[np.float32]
    surfaces_um: NDArray[np.float32]  # (B-scans, 8, columns): each surface's uncertainty
    possible_fluid_um: NDArray[np.float32]  # (B-scans, fluids, columns): the depth not ruled out


@dataclass(frozen=True)
class Readable:
    """Masks of the A-scans (B-scans, columns) in which each kind of measurement is trusted."""

    total: NDArray[np.bool_]  # for total thickness: the ILM and Bruch's membrane
    layers: NDArray[np.bool_]  # for layer thickness: every surface
    fluid: NDArray[np.bool_]  # for fluid volume, which does not need intact surfaces

    def between(self, top: int, bottom: int) -> NDArray[np.bool_]:
        """The mask that applies to the thickness between two surfaces."""
        return self.total if (top, bottom) == (ILM, BM) else self.layers

    def without(self, ascans: NDArray[np.bool_]) -> "Readable":
        """Return a copy in which these A-scans are unreadable for every measurement."""
        return Readable(self.total & ~ascans, self.layers & ~ascans, self.fluid & ~ascans)


@dataclass(frozen=True)
class Segmentation:
    """The surfaces and fluid of a stack of B-scans, on the pixel grid of that stack."""

    surfaces: NDArray[np.float32]  # (B-scans, 8, columns): ordered rows
    fluid: NDArray[np.uint8]  # (B-scans, rows, columns): 0, or 1 + the index in Fluid
    confidence: NDArray[np.float32]  # (B-scans, columns): 0 to 1
    intact: NDArray[np.bool_]  # (B-scans, columns): False where a surface is cut off or broken
    signal_db: NDArray[np.float32]  # (B-scans, columns): contrast over noise
    doubt: Doubt | None = None  # None from a model whose doubt was never validated
    has_layers: bool = True  # False from a model of fluid alone, whose surfaces mean nothing
    excluded: tuple[int, ...] = ()  # B-scans that a reviewer left out, and that get no labels

    @property
    def rows(self) -> int:
        return int(self.fluid.shape[1])

    @cached_property
    def fluid_rows(self) -> NDArray[np.int_]:
        """The number of pixels of each fluid in each A-scan, as (fluids, B-scans, columns)."""
        count, _, columns = self.fluid.shape
        rows = np.zeros((len(Fluid), count, columns), int)
        return self._count_fluid(rows, range(count))

    def count_fluid_like(self, other: "Segmentation", changed: Iterable[int]) -> None:
        """Take `fluid_rows` from a segmentation that differs only in the `changed` B-scans."""
        vars(self)["fluid_rows"] = self._count_fluid(other.fluid_rows.copy(), changed)

    def _count_fluid(self, rows: NDArray[np.int_], bscans: Iterable[int]) -> NDArray[np.int_]:
        for n in bscans:
            wet = self.fluid[n, self.fluid[n].any(1)]
            rows[:, n] = [(wet == label).sum(0) for label, _ in enumerate(Fluid, 1)]
        return rows

    def digest(self) -> str:
        """Hash the surfaces, which two copies of a scan share.

        They are rounded as the segmenter rounds them, since a stored cube of format 1 is not.
        """
        return hashlib.sha256(round_down(self.surfaces, STEPS_PER_ROW).tobytes()).hexdigest()

    def readable_surfaces(self, readable: Readable) -> NDArray[np.float32]:
        """Return a copy of the surfaces, with NaN where each is unreadable."""
        is_read = readable.layers[:, None].repeat(BM + 1, 1)
        is_read[:, [ILM, BM]] = readable.total[:, None]
        return np.where(is_read, self.surfaces, np.float32("nan"))

    def labels(self, readable: Readable) -> NDArray[np.uint8]:
        """Build the label volume, numbered as SEGMENTS, with 0 in the unreadable A-scans.

        Fluid replaces the layer that it lies in.
        """
        labels = np.zeros(self.fluid.shape, np.uint8)
        for n, fluid in enumerate(self.fluid):
            rows, band = _retina_labels(self.surfaces[n], self.rows)
            labels[n, rows] = band * readable.layers[n]
            if self.fluid_rows[:, n].any():
                shown = (fluid > 0) & readable.fluid[n]
                labels[n][shown] = fluid[shown] + len(Layer)
        labels[list(self.excluded)] = 0
        return labels


def layer_labels(surfaces: NDArray[np.float32], rows: int) -> NDArray[np.uint8]:
    """Label one B-scan's layers 1 to 7. A pixel that a surface crosses goes to the layer below."""
    labels = np.zeros((rows, surfaces.shape[1]), np.uint8)
    retina, band = _retina_labels(surfaces, rows)
    labels[retina] = band
    return labels


def _retina_labels(
    surfaces: NDArray[np.float32], rows: int
) -> tuple[NDArray[np.bool_], NDArray[np.uint8]]:
    """Return which of a B-scan's rows may hold a layer, and their labels."""
    bottoms = np.arange(rows, dtype=np.float32) + 0.5
    retina = ~((bottoms <= surfaces.min()) | (bottoms > surfaces.max()))  # a NaN keeps all rows
    is_below = (bottoms[retina, None] > surfaces[:, None]).view(np.uint8)
    return retina, is_below.sum(0, dtype=np.uint8) * (1 - is_below[BM])
