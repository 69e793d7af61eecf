"""The paper's three measures of layer segmentation, on the Duke test eyes."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ai.anatomy import SURFACES, Layer
from ai.datasets import duke
from ai.segmentation.result import layer_labels
from ai.segmentation.segmenter import Segmenter

PAPER_COLUMNS = slice(119, 650)  # 120 to 650, counted from 1


class LayerScores(BaseModel):
    """Means over B-scans. Errors are in pixels of 3.87 µm."""

    dice: dict[str, float]
    thickness_error_px: dict[str, float]
    contour_error_px: dict[str, float]


def compare(pairs: list[tuple[NDArray[np.float32], NDArray[np.float32]]], rows: int) -> LayerScores:
    """Each pair is one B-scan's surfaces, found and true. Untraced columns are left out."""
    dice, thickness, contour = [], [], []
    layers = np.arange(1, len(Layer) + 1)[:, None, None]
    for pair in pairs:
        traced = np.isfinite(pair).all((0, 1))
        found, true = (surfaces[:, traced] for surfaces in pair)
        a, b = (layer_labels(surfaces, rows) == layers for surfaces in (found, true))
        dice.append(2 * (a & b).sum((1, 2)) / (a.sum((1, 2)) + b.sum((1, 2))))
        # The paper counts pixels, so both errors are taken on whole rows.
        thickness.append(np.abs(a.sum(1) - b.sum(1)).mean(1))
        contour.append(np.abs(np.floor(found + 0.5) - np.floor(true + 0.5)).mean(1))
    return LayerScores(
        dice=_means(dice, list(Layer)),
        thickness_error_px=_means(thickness, list(Layer)),
        contour_error_px=_means(contour, list(SURFACES)),
    )


def evaluate_duke(segmenter: Segmenter, folder: Path) -> dict[str, LayerScores]:
    bscans, found = [], []
    for subject in duke.TEST_SUBJECTS:
        for bscan in duke.read_subject(folder, subject):
            bscans.append(bscan)
            result = segmenter.segment([bscan.image], duke.AXIAL_MM, duke.LATERAL_MM)
            found.append(result.surfaces[0, :, PAPER_COLUMNS])
    first, second = ([b.experts[k, :, PAPER_COLUMNS] for b in bscans] for k in (0, 1))
    sides = {
        "model against expert 1": (found, first),
        "model against expert 2": (found, second),
        "expert 2 against expert 1": (second, first),
    }
    rows = len(bscans[0].image)
    return {name: compare(list(zip(*two, strict=True)), rows) for name, two in sides.items()}


def _means(values: list[NDArray[np.float64]], names: list[str]) -> dict[str, float]:
    means = np.mean(values, 0)
    named = zip([*map(str, names), "mean"], [*means, means.mean()], strict=True)
    return {name: round(float(value), 3) for name, value in named}
