"""Draw training batches. A batch depends only on the seed and the step, so a run can resume."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.datasets.example import May
from ai.training.appearance import vary
from ai.training.crops import CropSource
from ai.training.data import LoadedSet
from ai.training.recipe import Recipe


@dataclass(frozen=True)
class Batch:
    """Crops, stacked. The fields are those of Crop."""

    image: Tensor
    least: Tensor
    most: Tensor
    fluid: Tensor


class Batches:
    def __init__(self, recipe: Recipe, sets: list[LoadedSet], device: torch.device) -> None:
        self._recipe, self._device = recipe, device
        self._sources = [[CropSource(example) for example in each.train] for each in sets]
        self._chances = [_chances(sources) for sources in self._sources]
        shares = np.array([each.spec.share for each in sets])
        self._edges = np.cumsum(shares / shares.sum())[:-1]

    def draw(self, step: int) -> Batch:
        rng = np.random.default_rng([self._recipe.seed, step])
        count, rows, columns = self._recipe.batches[rng.integers(len(self._recipe.batches))]
        # Every batch holds the sets in proportion, which steadies the normalisation layers.
        sets = np.searchsorted(self._edges, (np.arange(count) + rng.random()) / count)
        crops = [
            self._sources[k][rng.choice(len(self._sources[k]), p=self._chances[k])].crop(
                rows, columns, self._recipe.synthetic_lesions, self._recipe.steep_tilts, rng
            )
            for k in sets
        ]
        thin = self._recipe.thin_choroids
        washed = self._recipe.washed_out if step >= self._recipe.washed_out_from_step else 0
        varied = ((vary(c, thin, washed, rng)[None], c.least, c.most, c.fluid) for c in crops)
        fields = zip(*varied, strict=True)
        return Batch(*(torch.from_numpy(np.stack(field)).to(self._device) for field in fields))


def _chances(sources: list[CropSource]) -> NDArray[np.float64]:
    """Draw the rarer lesions more often: SRF is on one outlined B-scan in twenty."""
    weights = np.array(
        [1 + 2 * (s.fluid == May.IRF).any() + 6 * (s.fluid == May.SRF).any() for s in sources]
    )
    chances: NDArray[np.float64] = weights / weights.sum()
    return chances
