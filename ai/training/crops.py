"""Cut warped crops, with their labels, out of labelled B-scans."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.anatomy import BM, ILM, ISE_OS
from ai.datasets.example import FAR, Example, May
from ai.training.lesions import open_lesion
from ai.training.recipe import Recipe


@dataclass(frozen=True)
class Crop:
    """`least` and `most` bound the share of each pixel that lies below each surface."""

    image: NDArray[np.float32]  # (slices, rows, columns)
    least: NDArray[np.float32]  # (8, rows, columns)
    most: NDArray[np.float32]
    fluid: NDArray[np.uint8]  # of May


class CropSource:
    """An example in network pixels."""

    def __init__(self, example: Example, slices: NDArray[np.float32]) -> None:
        self.slices, self.image = slices, slices[len(slices) // 2]
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip(self.image.shape, example.image.shape, strict=True)
        )
        scale = len(self.image) / len(example.image)
        self.fluid = example.fluid[np.ix_(rows, columns)]
        wrong = np.zeros_like(example.fluid) if example.mistakes is None else example.mistakes
        self.mistakes = np.argwhere(wrong[np.ix_(rows, columns)])
        # A bound on one surface also bounds those on its far side.
        highest = np.maximum.accumulate(example.highest[:, columns])
        lowest = np.minimum.accumulate(example.lowest[::-1, columns])[::-1]
        self.highest = (np.minimum(highest, lowest) + 0.5) * scale - 0.5
        self.lowest = (np.maximum(highest, lowest) + 0.5) * scale - 0.5
        self.labelled = np.flatnonzero((self.fluid != May.ANY).any(0))
        self.lesions = np.argwhere(self.fluid & May.DRY == 0)
        self.has_lesion = np.asarray((self.fluid & May.DRY == 0).any(0))
        bright = ndimage.uniform_filter(self.image, (31, 41)).argmax(0)
        self.is_traced = np.asarray((self.lowest - self.highest < FAR / 4).all(0))
        self.middle = np.where(self.is_traced, (self.highest[ILM] + self.lowest[BM]) / 2, bright)

    def crop(self, rows: int, columns: int, recipe: Recipe, rng: np.random.Generator) -> Crop:
        lesions, steep = recipe.synthetic_lesions, recipe.steep_tilts
        row, column = self._centre(rows, recipe.mistakes, rng)
        across = np.arange(columns) - (columns - 1) / 2
        x = across * rng.choice([-1, 1]) * np.exp(rng.uniform(-0.3, 0.3))
        x += np.clip(column, self.labelled[0] + x.max(), self.labelled[-1] - x.max())
        x = x.clip(0, self.image.shape[1] - 1)
        at = x.round().astype(int)
        bend = rng.normal(0, 0.17) * across + rng.normal(0, 6e-4) * across**2
        bend += rng.uniform(0, 2) * np.sin(across / rng.uniform(8, 30) + rng.uniform(0, 7))
        if steep and rng.random() < steep:
            bend += rng.uniform(-0.9, 0.9) * across
        down = (np.arange(rows) - (rows - 1) / 2) * np.exp(rng.uniform(-0.15, 0.15))
        y = row + down[:, None] + bend
        if self.is_traced[at].all() and rng.random() < recipe.restacked:
            y = _restack(y, (self.highest[:, at] + self.lowest[:, at]) / 2, rng)
        lesion = None
        is_plain = self.is_traced[at].all() and not self.has_lesion[at].any()
        if lesions and is_plain and rng.random() < lesions:
            smooth = ndimage.gaussian_filter1d(self.highest[:, at], 2, axis=1, mode="nearest")
            lesion = open_lesion(y, smooth, rng)
            y = lesion.rows
        across = np.broadcast_to(x, y.shape)
        image = np.stack([ndimage.map_coordinates(s, [y, across], order=1) for s in self.slices])
        fluid = ndimage.map_coordinates(self.fluid, [y, across], order=0, cval=May.DRY)
        if lesion:
            noise = ndimage.map_coordinates(self.image, [lesion.texture_rows, across], order=1)
            image += lesion.share * (noise.clip(None, 0.25) + lesion.brightness - image)
            fluid = lesion.label(fluid)
        height = np.gradient(y, axis=0).clip(0.3)
        least, most = (_share_below(y, height, s[:, at]) for s in (self.lowest, self.highest))
        return Crop(image, least, most, fluid)

    def _centre(self, rows: int, mistakes: float, rng: np.random.Generator) -> tuple[float, float]:
        if len(self.mistakes) and rng.random() < mistakes:
            row, column = self.mistakes[rng.integers(len(self.mistakes))]
            return (row + self.middle[column]) / 2 + rng.normal(0, 12), column + rng.normal(0, 25)
        if len(self.lesions) and rng.random() < 0.5:
            column = self.lesions[rng.integers(len(self.lesions)), 1] + rng.normal(0, 30)
        else:
            column = rng.choice(self.labelled)
        middle = self.middle[int(np.clip(column, self.labelled[0], self.labelled[-1]))]
        # Now and then look far from the retina, so that vitreous and choroid are learned too.
        return middle + rng.normal(0, rows * (0.6 if rng.random() < 0.08 else 0.1)), column


def _share_below(
    y: NDArray[np.float64], height: NDArray[np.float64], surfaces: NDArray[np.float64]
) -> NDArray[np.float32]:
    distance = y.astype(np.float32) - surfaces[:, None].astype(np.float32)
    return (distance / height.astype(np.float32) + np.float32(0.5)).clip(0, 1)


def _restack(
    y: NDArray[np.float64], surfaces: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Thin or thicken each layer on its own, so that none is guessed from its neighbours."""
    smooth = ndimage.gaussian_filter1d(surfaces, 6, axis=1, mode="nearest")
    thickness = np.diff(smooth, axis=0) + 1e-3
    factor = np.exp(rng.normal(0, 0.12, len(thickness)))
    factor[:2] = np.exp(rng.uniform(-0.7, 0.3, 2))  # RNFL and GCIPL waste away in MS and glaucoma
    factor[ISE_OS] = 1
    scaled = thickness * factor[:, None]
    bottoms = smooth[BM] - np.cumsum(scaled[::-1], 0)[::-1] + scaled
    passed = ((bottoms[:, None] - y) / scaled[:, None]).clip(0, 1)
    restacked: NDArray[np.float64] = y + (passed * (scaled - thickness)[:, None]).sum(0)
    return restacked
