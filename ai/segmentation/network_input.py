"""Build the network's input for one B-scan in a stack of adjacent ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # its submodules load on first use, and `stats` takes half a second
from numpy.typing import NDArray

from ai.network.mdan_unet import QUANTILES, MdanUnet
from ai.segmentation.band import Band, flattened_band
from ai.segmentation.prepare import PreparedBscan, prepare

_QUANTILE_LEVELS = np.linspace(0, 1, QUANTILES)


@dataclass(frozen=True)
class NetworkInput:
    """A prepared B-scan, with its neighbours if the network takes several slices."""

    middle: PreparedBscan  # the B-scan to segment
    slices: NDArray[np.float32]  # (slices, rows, columns)
    band: Band  # the part that the network is run on first


def prepare_input(
    network: MdanUnet,
    stack: NDArray[Any],
    index: int,
    axial_mm: float,
    lateral_mm: float,
    *,
    mask_sides: bool = True,
) -> NetworkInput:
    """Preprocess B-scan `index` as the network's design asks, and find its band.

    At either end of the stack, the end B-scan stands in for the missing neighbour.
    """

    def around(middle: int, count: int) -> NDArray[np.intp]:
        return (middle + np.arange(count) - count // 2).clip(0, len(stack) - 1)

    def bscan(at: int) -> NDArray[Any]:
        return np.median(stack[around(at, 3)], 0) if design.median_across else stack[at]

    design = network.design
    prepared = [
        prepare(bscan(at), axial_mm, lateral_mm, mask_sides=mask_sides)
        for at in around(index, design.slices)
    ]
    slices = np.stack([each.image for each in prepared])
    if design.match_histogram:
        ranks = scipy.stats.rankdata(slices).reshape(slices.shape) / slices.size
        slices = np.interp(ranks, _QUANTILE_LEVELS, network.histogram.tolist()).astype(np.float32)
    middle = prepared[len(prepared) // 2]
    rows = middle.bright_rows
    band = flattened_band(middle.image, design) if design.flatten else Band(rows.start, rows.stop)
    return NetworkInput(middle, slices, band)


def histogram_of(bscan: NDArray[Any], axial_mm: float, lateral_mm: float) -> NDArray[np.float64]:
    """A prepared B-scan's brightness quantiles, as the reference for histogram matching."""
    return np.asarray(np.quantile(prepare(bscan, axial_mm, lateral_mm).image, _QUANTILE_LEVELS))
