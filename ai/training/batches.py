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
from ai.training.appearance import augment, blur, requantize
from ai.training.crops import Crop, CropSource
from ai.training.data import LoadedSet
from ai.training.recipe import Recipe

_CACHED_SOURCES = 2000  # B-scans in network pixels, of 1 to 4 MB each
_TALL_ROWS, _SWOLLEN_MM = 256, 0.55


class Batch(NamedTuple):
    """A stack of crops. Its tensors are the fields of `Crop`, each with a batch axis."""

    image: Tensor
    highest: Tensor
    lowest: Tensor
    fluid: Tensor
    has_twins: bool = False  # the last crop is the one before it, posterised or blurred

    def to(self, device: torch.device) -> "Batch":
        image, highest, lowest, fluid = (each.to(device) for each in self[:4])
        return Batch(image, highest, lowest, fluid, self.has_twins)


class BatchSampler:
    """Samples batches of augmented crops from a recipe's data sets, in their shares."""

    def __init__(self, recipe: Recipe, sets: list[LoadedSet], network: MdanUnet) -> None:
        @lru_cache(_CACHED_SOURCES)
        def source(k: int, n: int) -> CropSource:
            each = sets[k].train[n]
            inputs = prepare_input(network, each.stack, each.index, each.axial_mm, each.lateral_mm)
            return CropSource(each, inputs)

        self._recipe, self._design, self._source = recipe, network.design, source
        self._weights = [
            [_weights(each.train, is_tall) for each in sets] for is_tall in (False, True)
        ]
        shares = np.array([each.spec.share for each in sets])
        self._edges = np.cumsum(shares / shares.sum())[:-1]

    def draw(self, step: int, shard: int) -> Batch:
        """Draw the batch for one shard of one step. The same arguments give the same batch."""
        recipe = self._recipe
        # A step's shards have one shape, so that they take equally long.
        count, *shape = np.random.default_rng([recipe.seed, step]).choice(recipe.batches)
        rows, columns = self._design.input_shape(*map(int, shape))
        rng = np.random.default_rng([recipe.seed, step, 1 + shard])
        has_twins = bool(recipe.twins and count > 1 and rng.random() < recipe.twins)
        count -= has_twins
        # Every batch holds the sets in proportion, which steadies the normalisation layers.
        sets = np.searchsorted(self._edges, (np.arange(count) + rng.random()) / count)
        weights = self._weights[rows >= _TALL_ROWS]
        crops = [
            self._source(k, rng.choice(len(weights[k]), p=weights[k])).crop(
                rows, columns, recipe, rng
            )
            for k in sets
        ]
        twins = []
        if has_twins:
            plain, degrade = crops.pop(rng.integers(count)), (requantize, blur)[rng.random() < 0.4]
            twins = [plain, replace(plain, image=degrade(plain.image, rng))]
        crops = [self._augment(crop, rng) for crop in crops] + twins
        fields = zip(*((c.image, c.highest, c.lowest, c.fluid) for c in crops), strict=True)
        image, highest, lowest, fluid = (torch.from_numpy(np.stack(each)) for each in fields)
        return Batch(image, highest, lowest, fluid, has_twins)

    def _augment(self, crop: Crop, rng: np.random.Generator) -> Crop:
        recipe = self._recipe
        if recipe.plain and rng.random() < recipe.plain:
            return crop
        rngs = [*(copy.deepcopy(rng) for _ in crop.image[1:]), rng]  # so every slice changes alike
        slices = [
            augment(image, crop, recipe, slice_rng)
            for image, slice_rng in zip(crop.image, rngs, strict=True)
        ]
        return replace(crop, image=np.stack(slices))


def _weights(examples: list[Example], is_tall: bool) -> NDArray[np.float64]:
    """Each example's sampling probability.

    It is higher with IRF or SRF, with a teacher's mistakes, and, for a tall crop, in a swollen
    retina.
    """

    def weight(e: Example) -> float:
        irf, srf = ((e.fluid == fluid).any() for fluid in (AllowedClasses.IRF, AllowedClasses.SRF))
        return float(1 + 2 * irf + 3 * srf + _hardness(e)) * (1 + 2 * (is_tall and _is_swollen(e)))

    weights = np.array([weight(each) for each in examples])
    return np.asarray(weights / weights.sum())


def _is_swollen(example: Example) -> bool:
    return bool((example.highest[BM] - example.lowest[ILM]).max() * example.axial_mm > _SWOLLEN_MM)


def _hardness(example: Example) -> float:
    """The extra sampling weight, up to 2, for the pixels whose fluid the teacher got wrong."""
    return 0 if example.mistakes is None else min(int(example.mistakes.sum()) / 800, 2)
