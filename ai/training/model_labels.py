"""Model-labelled layers for B-scans on which people outlined only fluid.

They bring a hundred more eyes to the layer classes. The outlines always win over the model.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ai.datasets.example import Example, May
from ai.segmentation.segmenter import Segmenter

_SURE = 0.8
_SLACK = 0.75  # rows of doubt on each side of a model-labelled surface


def with_model_labels(example: Example, segmenter: Segmenter) -> Example:
    if (example.highest == example.lowest).any():
        return example
    both = segmenter.segment(
        [example.image, example.image[:, ::-1]], example.axial_mm, example.lateral_mm
    )
    plain, mirrored = both.surfaces[0], both.surfaces[1, :, ::-1]
    surfaces = (plain + mirrored) / 2
    doubtful = (
        (np.minimum(both.confidence[0], both.confidence[1, ::-1]) < _SURE)
        | (np.abs(plain - mirrored) > 3).any(0)
        | (surfaces > example.lowest + 2).any(0)
        | (surfaces < example.highest - 2).any(0)
        | (example.fluid == May.DRY | May.PED).any(0)
    )
    sure = ~ndimage.binary_dilation(doubtful, iterations=3)
    surfaces = surfaces.clip(example.highest, example.lowest)
    return replace(
        example,
        highest=np.where(sure, surfaces - _SLACK, example.highest),
        lowest=np.where(sure, surfaces + _SLACK, example.lowest),
    )
