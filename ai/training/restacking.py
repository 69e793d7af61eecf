"""Change the thickness of each layer of a traced retina, column by column, and open gaps in it.

The change is a piecewise linear map between the source's rows and target rows. Bruch's membrane
and everything below it stay in place.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ISE_OS
from ai.datasets.example import FAR

_BEYOND = 4 * FAR  # rows; the map extends this far, past any surface's bound


class Slab(IntEnum):
    """The layers from the top, with the two gaps that a lesion can open between them."""

    RNFL = 0
    GCIPL = 1
    INL = 2
    OPL = 3
    ONL = 4
    ISE = 5
    SUBRETINAL_GAP = 6
    RPE = 7
    SUB_RPE_GAP = 8
    MEMBRANE = 9


class Restacking:
    """A vertical warp of a traced retina, set by changing `thickness` in place.

    `thickness` (slabs, columns) starts as the source's, which makes the warp the identity.
    """

    def __init__(self, surfaces: NDArray[np.float64]) -> None:
        # Each gap opens just above a surface, so that it lies in the layer that holds such fluid.
        above_rpe, under_rpe = surfaces[ISE_OS] - 1, surfaces[BM] - 1
        edges = [*surfaces[:ISE_OS], above_rpe, above_rpe, under_rpe, under_rpe, surfaces[BM]]
        self.source = np.minimum.accumulate(edges[::-1])[::-1] + 1e-3 * np.arange(11)[:, None]
        self.thickness = np.diff(self.source, axis=0)

    def vary_layers(self, rng: np.random.Generator) -> None:
        """Scale each layer at random, so that the network cannot guess one from its neighbours."""
        factor = np.exp(rng.normal(0, 0.12, Slab.ISE + 1))
        factor[:2] = np.exp(rng.uniform(-0.7, 0.3, 2))  # RNFL and GCIPL waste in MS and glaucoma
        if rng.random() < 0.15:  # towards the disc, the nerve fibres thicken and the rest thins
            rnfl = self.thickness[Slab.RNFL].max()
            factor[0], factor[1:] = rng.uniform(1, max(1, 45 / rnfl)), 0.8 * factor[1:]
        self.thickness[: len(factor)] *= factor[:, None]

    def edges(self) -> NDArray[np.float64]:
        """The target row of each slab's top, and then of Bruch's membrane."""
        heights = np.cumsum(self.thickness[::-1], 0)[::-1].clip(1e-3)
        return np.vstack([self.source[-1] - heights, self.source[-1]])

    def lift(self) -> NDArray[np.float64]:
        """The rows by which the ILM rises."""
        return np.asarray(self.source[0] - self.edges()[0])

    def source_rows(self, target: NDArray[np.float32]) -> NDArray[np.float32]:
        """Convert rows of the warped retina to the source's rows."""
        return _interp_columns(target, self.edges(), self.source).astype(np.float32)

    def target_rows(self, source: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert the source's rows to rows of the warped retina."""
        return _interp_columns(source, self.source, self.edges())


def _interp_columns(
    rows: NDArray[np.floating], knots: NDArray[np.float64], values: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Apply np.interp to every column in one call, by laying the columns end to end."""
    knots, values = (np.vstack([k[0] - _BEYOND, k, k[-1] + _BEYOND]) for k in (knots, values))
    offsets = 3 * _BEYOND * np.arange(rows.shape[1])[:, None]
    mapped = np.interp(rows.T + offsets, (knots.T + offsets).ravel(), values.T.ravel())
    return np.ascontiguousarray(mapped.T)
