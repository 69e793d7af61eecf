"""Draw training batches. A batch depends only on the seed and the step, so a run can resume."""

import copy
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.datasets.example import Example, May
from ai.network.mdan_unet import MdanUnet
from ai.segmentation.view import look
from ai.training.appearance import requantize, vary
from ai.training.crops import Crop, CropSource
from ai.training.data import LoadedSet
from ai.training.recipe import Recipe

_KEPT_SOURCES = 1000  # B-scans in network pixels, of 1 to 4 MB each


@dataclass(frozen=True)
class Batch:
    """Crops, stacked. The tensors are the fields of Crop."""

    image: Tensor
    least: Tensor
    most: Tensor
    fluid: Tensor
    has_twins: bool = False  # the last crop is the one before it, with few grey levels


class Batches:
    def __init__(
        self, recipe: Recipe, sets: list[LoadedSet], network: MdanUnet, device: torch.device
    ) -> None:
        @lru_cache(_KEPT_SOURCES)
        def source(k: int, n: int) -> CropSource:
            each = sets[k].train[n]
            view = look(network, each.stack, each.index, each.axial_mm, each.lateral_mm)
            return CropSource(each, view.slices)

        self._recipe, self._device, self._source = recipe, device, source
        self._chances = [_chances(each.train) for each in sets]
        shares = np.array([each.spec.share for each in sets])
        self._edges = np.cumsum(shares / shares.sum())[:-1]

    def draw(self, step: int) -> Batch:
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, step])
        count, rows, columns = recipe.batches[rng.integers(len(recipe.batches))]
        has_twins = bool(recipe.twins and count > 1 and rng.random() < recipe.twins)
        count -= has_twins
        # Every batch holds the sets in proportion, which steadies the normalisation layers.
        sets = np.searchsorted(self._edges, (np.arange(count) + rng.random()) / count)
        crops = [
            self._source(k, rng.choice(len(self._chances[k]), p=self._chances[k])).crop(
                rows, columns, recipe, rng
            )
            for k in sets
        ]
        twins = []
        if has_twins:
            plain = crops.pop(rng.integers(count))
            twins = [plain, replace(plain, image=requantize(plain.image, rng))]
        crops = [self._vary(crop, step, rng) for crop in crops] + twins
        fields = zip(*((c.image, c.least, c.most, c.fluid) for c in crops), strict=True)
        image, least, most, fluid = (torch.from_numpy(np.stack(f)).to(self._device) for f in fields)
        return Batch(image, least, most, fluid, has_twins)

    def _vary(self, crop: Crop, step: int, rng: np.random.Generator) -> Crop:
        recipe = self._recipe
        if recipe.plain and rng.random() < recipe.plain:
            return crop
        washed = recipe.washed_out if step >= recipe.washed_out_from_step else 0
        alike = [*(copy.deepcopy(rng) for _ in crop.image[1:]), rng]  # the same for every slice
        slices = [
            vary(image, crop, recipe.thin_choroids, washed, draws)
            for image, draws in zip(crop.image, alike, strict=True)
        ]
        return replace(crop, image=np.stack(slices))


def _chances(examples: list[Example]) -> NDArray[np.float64]:
    """Draw the rarer lesions more often: SRF is on one outlined B-scan in twenty."""
    weights = np.array(
        [
            1 + 2 * (e.fluid == May.IRF).any() + 6 * (e.fluid == May.SRF).any() + _hardness(e)
            for e in examples
        ]
    )
    chances: NDArray[np.float64] = weights / weights.sum()
    return chances


def _hardness(example: Example) -> float:
    return 0 if example.mistakes is None else min(int(example.mistakes.sum()) / 800, 3)
