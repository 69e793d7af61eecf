"""What the segmenter finds in a stack of B-scans."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, Fluid, Layer


@dataclass(frozen=True)
class Doubt:
    """What lets a part of a sick retina be measured, and another part be withheld."""

    # (B-scans, columns): 0 to 1, in where the retina is, whichever layers it holds
    extent_confidence: NDArray[np.float32]
    surfaces_um: NDArray[np.float32]  # (B-scans, 8, columns): the spread of each one's place
    possible_fluid_um: NDArray[np.float32]  # (B-scans, fluids, columns): the depth not ruled out


@dataclass(frozen=True)
class Readable:
    """The A-scans (B-scans, columns) in which each kind of measurement can be trusted."""

    total: NDArray[np.bool_]  # the ILM and Bruch's membrane
    layers: NDArray[np.bool_]  # those, and every surface between them
    fluid: NDArray[np.bool_]  # some others too, whose surfaces are not intact

    def between(self, top: int, bottom: int) -> NDArray[np.bool_]:
        """For the thickness between two surfaces."""
        return self.total if (top, bottom) == (ILM, BM) else self.layers

    def without(self, ascans: NDArray[np.bool_]) -> "Readable":
        return Readable(self.total & ~ascans, self.layers & ~ascans, self.fluid & ~ascans)


@dataclass(frozen=True)
class Segmentation:
    """Everything lies on the pixels of the B-scans that were given."""

    surfaces: NDArray[np.float32]  # (B-scans, 8, columns): ordered rows
    fluid: NDArray[np.uint8]  # (B-scans, rows, columns): 0, or 1 + the index in Fluid
    confidence: NDArray[np.float32]  # (B-scans, columns): 0 to 1
    intact: NDArray[np.bool_]  # (B-scans, columns): False where a surface is cut off or broken
    signal_db: NDArray[np.float32]  # (B-scans, columns): contrast over noise
    doubt: Doubt | None = None  # None from a model whose doubt was never validated
    has_layers: bool = True  # False from a model of fluid alone, whose surfaces mean nothing

    @property
    def rows(self) -> int:
        return int(self.fluid.shape[1])

    @property
    def trust(self) -> NDArray[np.float32]:
        """The confidence in the surfaces."""
        return self.confidence * self.intact

    @cached_property
    def fluid_rows(self) -> NDArray[np.int_]:
        """(fluids, B-scans, columns): how many pixels of each A-scan are that fluid."""
        count, _, columns = self.fluid.shape
        rows = np.zeros((len(Fluid), count, columns), int)
        for n, bscan in enumerate(self.fluid):
            if bscan.max():
                rows[:, n] = [(bscan == label).sum(0) for label, _ in enumerate(Fluid, 1)]
        return rows

    def labels(self, readable: Readable) -> NDArray[np.uint8]:
        """The label volume, in the order of SEGMENTS, blank in the A-scans that are not readable.

        Fluid replaces the layer that it lies in.
        """
        labels = np.empty_like(self.fluid)
        for n, fluid in enumerate(self.fluid):
            labels[n] = layer_labels(self.surfaces[n], self.rows) * readable.layers[n]
            if self.fluid_rows[:, n].any():
                shown = (fluid > 0) & readable.fluid[n]
                labels[n][shown] = fluid[shown] + len(Layer)
        return labels


def layer_labels(surfaces: NDArray[np.float32], rows: int) -> NDArray[np.uint8]:
    """1 to 7 in one B-scan's layers. A pixel that a surface crosses goes to the layer below."""
    labels = np.zeros((rows, surfaces.shape[1]), np.uint8)
    bottoms = np.arange(rows, dtype=np.float32) + 0.5
    retina = ~((bottoms <= surfaces.min()) | (bottoms > surfaces.max()))  # all, if any is NaN
    passed = bottoms[retina, None] > surfaces[:, None]
    labels[retina] = passed.sum(0, dtype=np.uint8) * ~passed[BM]
    return labels
