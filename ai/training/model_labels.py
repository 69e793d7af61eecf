"""What the starting model makes of B-scans on which people outlined only fluid.

Its layers bring a hundred more eyes to the layer classes. The outlines always win over the model.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ai.datasets.example import Example, May
from ai.segmentation.segmenter import Segmenter

_SURE = 0.8
_SLACK = 0.75  # rows of doubt on each side of a model-labelled surface


def with_model_labels(example: Example, segmenter: Segmenter, *, note_mistakes: bool) -> Example:
    if example.has_layers:
        return example
    plain, mirrored = (
        segmenter.segment(stack, example.axial_mm, example.lateral_mm, [example.index])
        for stack in (example.stack, example.stack[..., ::-1])
    )
    one, other = plain.surfaces[0], mirrored.surfaces[0, :, ::-1]
    surfaces = (one + other) / 2
    doubtful = (
        (np.minimum(plain.trust[0], mirrored.trust[0, ::-1]) < _SURE)
        | (np.abs(one - other) > 3).any(0)
        | (surfaces > example.lowest + 2).any(0)
        | (surfaces < example.highest - 2).any(0)
        | (example.fluid == May.DRY | May.PED).any(0)
    )
    sure = ~ndimage.binary_dilation(doubtful, iterations=3)
    surfaces = surfaces.clip(example.highest, example.lowest)
    # An outline that is a pixel or two off is no mistake worth another look.
    wrong = ndimage.binary_opening(example.fluid >> plain.fluid[0] & 1 == 0, np.ones((3, 3), bool))
    return replace(
        example,
        highest=np.where(sure, surfaces - _SLACK, example.highest),
        lowest=np.where(sure, surfaces + _SLACK, example.lowest),
        mistakes=wrong if note_mistakes else None,
    )
