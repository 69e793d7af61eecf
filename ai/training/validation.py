"""Watch a run on the people that it holds out, through the path that the service runs."""

import numpy as np

from ai.anatomy import Fluid
from ai.datasets.example import May
from ai.segmentation.segmenter import Segmenter
from ai.training.data import LoadedSet


def validate(segmenter: Segmenter, sets: list[LoadedSet]) -> dict[str, float]:
    """For each set, the mean surface error in pixels and each fluid's Dice, where labelled."""
    scores = {}
    for each in sets:
        errors = [np.empty(0, np.float32)]
        overlap, found_size, true_size = np.zeros((3, len(Fluid)))
        for example in each.validation:
            found = segmenter.segment([example.image], example.axial_mm, example.lateral_mm)
            is_traced = example.highest == example.lowest
            errors.append(np.abs(found.surfaces[0] - example.highest)[is_traced])
            for k, fluid in enumerate(Fluid):
                truth = example.fluid == May[fluid]
                guess = (found.fluid[0] == k + 1) & (truth | (example.fluid & May[fluid] == 0))
                overlap[k] += (guess & truth).sum()
                found_size[k] += guess.sum()
                true_size[k] += truth.sum()
        if len(error := np.concatenate(errors)):
            scores[f"{each.spec.kind} surface error"] = round(float(error.mean()), 3)
        for k, fluid in enumerate(Fluid):
            if true_size[k]:
                dice = 2 * overlap[k] / (found_size[k] + true_size[k])
                scores[f"{each.spec.kind} {fluid} Dice"] = round(float(dice), 3)
    return scores
