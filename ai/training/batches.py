"""Draw training batches. A batch depends only on the seed and the step, so a run can resume."""

import copy
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.core.anatomy import BM, ILM
from ai.datasets.example import AllowedClasses, Example
from ai.network.mdan_unet import MdanUnet
from ai.segmentation.network_input import prepare_input
from ai.training.appearance import blur, requantize, vary
from ai.training.crops import Crop, CropSource
from ai.training.data import LoadedSet
from ai.training.recipe import Recipe

_KEPT_SOURCES = 2000  # B-scans in network pixels, of 1 to 4 MB each
_TALL_ROWS, _SWOLLEN_MM = 256, 0.55


class Batch(NamedTuple):
    """Crops, stacked. The tensors are the fields of Crop."""

    image: Tensor
    highest: Tensor
    lowest: Tensor
    fluid: Tensor
    has_twins: bool = False  # the last crop is the one before it, posterised or blurred

    def to(self, device: torch.device) -> "Batch":
        image, highest, lowest, fluid = (each.to(device) for each in self[:4])
        return Batch(image, highest, lowest, fluid, self.has_twins)


class Batches:
    def __init__(self, recipe: Recipe, sets: list[LoadedSet], network: MdanUnet) -> None:
        @lru_cache(_KEPT_SOURCES)
        def source(k: int, n: int) -> CropSource:
            each = sets[k].train[n]
            view = prepare_input(network, each.stack, each.index, each.axial_mm, each.lateral_mm)
            return CropSource(each, view)

        self._recipe, self._design, self._source = recipe, network.design, source
        self._chances = [
            [_chances(each.train, is_tall) for each in sets] for is_tall in (False, True)
        ]
        shares = np.array([each.spec.share for each in sets])
        self._edges = np.cumsum(shares / shares.sum())[:-1]

    def draw(self, step: int, shard: int) -> Batch:
        recipe = self._recipe
        # A step's shards have one shape, so that they take equally long.
        count, *shape = np.random.default_rng([recipe.seed, step]).choice(recipe.batches)
        rows, columns = self._design.input_shape(*map(int, shape))
        rng = np.random.default_rng([recipe.seed, step, 1 + shard])
        has_twins = bool(recipe.twins and count > 1 and rng.random() < recipe.twins)
        count -= has_twins
        # Every batch holds the sets in proportion, which steadies the normalisation layers.
        sets = np.searchsorted(self._edges, (np.arange(count) + rng.random()) / count)
        chances = self._chances[rows >= _TALL_ROWS]
        crops = [
            self._source(k, rng.choice(len(chances[k]), p=chances[k])).crop(
                rows, columns, recipe, rng
            )
            for k in sets
        ]
        twins = []
        if has_twins:
            plain, degrade = crops.pop(rng.integers(count)), (requantize, blur)[rng.random() < 0.4]
            twins = [plain, replace(plain, image=degrade(plain.image, rng))]
        crops = [self._vary(crop, rng) for crop in crops] + twins
        fields = zip(*((c.image, c.highest, c.lowest, c.fluid) for c in crops), strict=True)
        image, highest, lowest, fluid = (torch.from_numpy(np.stack(each)) for each in fields)
        return Batch(image, highest, lowest, fluid, has_twins)

    def _vary(self, crop: Crop, rng: np.random.Generator) -> Crop:
        recipe = self._recipe
        if recipe.plain and rng.random() < recipe.plain:
            return crop
        alike = [*(copy.deepcopy(rng) for _ in crop.image[1:]), rng]  # the same for every slice
        slices = [
            vary(image, crop, recipe.thin_choroids, recipe.washed_out, draws)
            for image, draws in zip(crop.image, alike, strict=True)
        ]
        return replace(crop, image=np.stack(slices))


def _chances(examples: list[Example], is_tall: bool) -> NDArray[np.float64]:
    """Draw the rarer lesions more often, and for a tall crop, the retinas that need one."""
    weights = np.array(
        [
            (
                1
                + 2 * (e.fluid == AllowedClasses.IRF).any()
                + 3 * (e.fluid == AllowedClasses.SRF).any()
                + _hardness(e)
            )
            * (1 + 2 * (is_tall and _is_swollen(e)))
            for e in examples
        ]
    )
    chances: NDArray[np.float64] = weights / weights.sum()
    return chances


def _is_swollen(example: Example) -> bool:
    return bool((example.highest[BM] - example.lowest[ILM]).max() * example.axial_mm > _SWOLLEN_MM)


def _hardness(example: Example) -> float:
    return 0 if example.mistakes is None else min(int(example.mistakes.sum()) / 800, 2)
