"""Cut randomly warped crops, with their labels, out of labelled B-scans."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import BM, ILM
from ai.datasets.example import FAR, AllowedClasses, Example
from ai.segmentation.band import sample
from ai.segmentation.network_input import NetworkInput
from ai.training.lesions import draw_lesions
from ai.training.recipe import Recipe
from ai.training.restacking import Restacking

_SWOLLEN_ROWS = 116
_TRACED_ROWS = 4  # a surface whose bounds are closer than this counts as traced


@dataclass(frozen=True)
class Crop:
    """A training crop and its labels. Each surface lies between its rows `highest` and `lowest`."""

    image: NDArray[np.float32]  # (slices, rows, columns)
    highest: NDArray[np.float32]  # (8, columns)
    lowest: NDArray[np.float32]
    fluid: NDArray[np.uint8]  # (rows, columns) of AllowedClasses


class CropSource:
    """A training example, resampled to network pixels, that crops are cut from."""

    def __init__(self, example: Example, inputs: NetworkInput) -> None:
        self.slices, shape = inputs.slices, inputs.slices.shape[1:]
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip(shape, example.image.shape, strict=True)
        )
        scale = shape[0] / len(example.image)
        self.fluid = example.fluid[np.ix_(rows, columns)]
        wrong = np.zeros_like(example.fluid) if example.mistakes is None else example.mistakes
        self.mistakes = np.nonzero(wrong[np.ix_(rows, columns)])[1].astype(np.int16)
        # A bound on one surface also bounds those on its far side.
        highest = np.maximum.accumulate(example.highest[:, columns])
        lowest = np.minimum.accumulate(example.lowest[::-1, columns])[::-1]
        self.highest = (np.minimum(highest, lowest) + 0.5) * scale - 0.5
        self.lowest = (np.maximum(highest, lowest) + 0.5) * scale - 0.5
        labelled = np.flatnonzero((self.fluid != AllowedClasses.ANY).any(0))
        self.labelled = labelled if len(labelled) else np.arange(shape[1])
        self.lesions = np.nonzero(self.fluid & AllowedClasses.DRY == 0)[1].astype(np.int16)
        self.is_dry = np.asarray((self.fluid & AllowedClasses.DRY > 0).all(0))
        self.is_traced = np.asarray((self.lowest - self.highest < _TRACED_ROWS).all(0))
        self.surfaces = self._fill_untraced((self.highest + self.lowest) / 2)
        # The columns of lesions that are outlined, or that swell the retina to over 450 µm.
        swollen = np.flatnonzero(self.highest[BM] - self.lowest[ILM] > _SWOLLEN_ROWS)
        self.lesions = np.concatenate([self.lesions, swollen.repeat(10).astype(np.int16)])
        self.curve = np.zeros(shape[1]) if inputs.band.curve is None else inputs.band.curve
        bright = ndimage.uniform_filter(inputs.middle.image, (31, 41)).argmax(0) - 15
        is_bounded = self.lowest[BM] - self.highest[ILM] < FAR / 4
        self.middle = np.where(is_bounded, (self.highest[ILM] + self.lowest[BM]) / 2, bright)
        self.half_height = np.where(is_bounded, self.lowest[BM] - self.middle, 40)

    def crop(self, rows: int, columns: int, recipe: Recipe, rng: np.random.Generator) -> Crop:
        """Cut a crop at random: flipped, scaled and bent, and perhaps restacked or with lesions."""
        across = np.linspace(1 - columns, columns - 1, columns) / 2
        x = across * rng.choice([-1, 1]) * np.exp(rng.uniform(-0.3, 0.3))
        first, last = self.labelled[0] + x.max(), self.labelled[-1] - x.max()
        x += np.clip(self._draw_column(recipe.mistakes, rng), *sorted([first, last]))
        x = x.clip(0, len(self.curve) - 1)
        at = x.round().astype(int)
        curve = np.interp(x, np.arange(len(self.curve)), self.curve)
        bend = curve + _draw_bend(across, recipe.steep_tilts, rng)
        highest, lowest = (_sample_at(bounds, x) for bounds in (self.highest, self.lowest))

        stack, lesions, lift = None, None, np.zeros(columns)
        if self.is_traced[at].mean() > 0.9:
            stack = Restacking(_sample_at(self.surfaces, x))
            if rng.random() < recipe.restacked:
                stack.vary_layers(rng)
            if self.is_dry[at].all() and rng.random() < recipe.synthetic_lesions:
                lesions = draw_lesions(stack, rows, rng)
            lift, (highest, lowest) = stack.lift(), map(stack.target_rows, (highest, lowest))
        # Flatten part of a lesion's dome, as the band does at inference.
        bend -= np.polyval(np.polyfit(across, lift, 2), across) * rng.uniform(0, 0.6)
        half = np.minimum(self.half_height[at] + lift / 2, rows / 2)
        middle = self.middle[at] - lift / 2 - bend
        extent = np.array([np.percentile(middle - half, 2), np.percentile(middle + half, 98)])
        # Now and then crop far from the retina, so that vitreous and choroid are learned too.
        row = extent.mean() + rng.normal(0, rows * (0.6 if rng.random() < 0.05 else 0.07))
        step = np.exp(rng.uniform(-0.15, 0.15))
        top = row + bend - step * (rows - 1) / 2
        target = (top + step * np.arange(rows)[:, None]).astype(np.float32)
        y = stack.source_rows(target) if stack else target

        image = sample(self.slices, y, x.astype(np.float32))
        nearest = (y + 0.5).astype(np.intp).clip(0, len(self.fluid) - 1)
        fluid = self.fluid.ravel().take(nearest * self.fluid.shape[1] + at)
        if lesions:
            lesions.paint(image, fluid, target, self.slices, x.astype(np.float32), rng)
        highest, lowest = (((each - top) / step).astype(np.float32) for each in (highest, lowest))
        return Crop(image, highest, lowest, fluid)

    def _draw_column(self, mistakes: float, rng: np.random.Generator) -> float:
        """Choose a crop's middle column: near a teacher's mistake or a lesion, or any labelled."""
        if len(self.mistakes) and rng.random() < mistakes:
            return float(rng.choice(self.mistakes) + rng.normal(0, 40))
        if len(self.lesions) and rng.random() < 0.5:
            return float(rng.choice(self.lesions) + rng.normal(0, 50))
        return float(rng.choice(self.labelled))

    def _fill_untraced(self, surfaces: NDArray[np.float32]) -> NDArray[np.float32]:
        """Interpolate the surfaces across the columns that are not traced, and smooth them."""
        if not len(traced := np.flatnonzero(self.is_traced)):
            return surfaces
        filled = [np.interp(np.arange(len(rows)), traced, rows[traced]) for rows in surfaces]
        return np.asarray(ndimage.gaussian_filter1d(filled, 2, mode="nearest"), np.float32)


def _sample_at(surfaces: NDArray[np.float32], x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Interpolate surfaces at the fractional columns `x`, except next to an unbounded column."""
    left = x.astype(int)
    change = surfaces[:, (left + 1).clip(0, surfaces.shape[1] - 1)] - surfaces[:, left]
    return np.asarray(surfaces[:, left] + (x - left) * change * (np.abs(change) < 20))


def _draw_bend(
    across: NDArray[np.float64], steep: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw a tilt, a curve and a ripple, in rows. They are as large in a crop of any width."""
    reach = across / max(across.max(), 56)
    bend = rng.normal(0, 10) * reach + rng.normal(0, 7) * reach**2
    bend += rng.uniform(0, 1.5) * np.sin(across / rng.uniform(12, 40) + rng.uniform(0, 7))
    if steep and rng.random() < steep:
        bend += rng.uniform(-50, 50) * reach + rng.uniform(-30, 30) * reach**2
    return np.asarray(bend)
