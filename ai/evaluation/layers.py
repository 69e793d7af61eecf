"""The paper's three measures of layer segmentation, on the Duke test eyes."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import SURFACES, Layer
from ai.datasets import duke
from ai.evaluation import published
from ai.evaluation.outcome import Case, Labels, Outcome, Row, Table
from ai.segmentation.result import layer_labels
from ai.segmentation.segmenter import Segmenter

PAPER_COLUMNS = slice(119, 650)  # 120 to 650, counted from 1
DICE, THICKNESS, CONTOUR = "Dice", "thickness error, px", "contour error, px"


def compare(
    found: list[NDArray[np.float32]], true: list[NDArray[np.float32]], rows: int
) -> dict[str, Row]:
    """Means over B-scans, given the surfaces of each. Untraced columns are left out."""
    dice, thickness, contour = [], [], []
    layers = np.arange(1, len(Layer) + 1)[:, None, None]
    for pair in zip(found, true, strict=True):
        traced = np.isfinite(pair).all((0, 1))
        ours, theirs = (surfaces[:, traced] for surfaces in pair)
        a, b = (layer_labels(surfaces, rows) == layers for surfaces in (ours, theirs))
        dice.append(2 * (a & b).sum((1, 2)) / (a.sum((1, 2)) + b.sum((1, 2))))
        # The paper counts pixels, so both errors are taken on whole rows.
        thickness.append(np.abs(a.sum(1) - b.sum(1)).mean(1))
        contour.append(np.abs(np.floor(ours + 0.5) - np.floor(theirs + 0.5)).mean(1))
    return {
        DICE: _means(dice, list(Layer)),
        THICKNESS: _means(thickness, list(Layer)),
        CONTOUR: _means(contour, list(SURFACES)),
    }


def on_duke(segmenter: Segmenter, folder: Path) -> Outcome:
    found, cases = [], []
    experts: dict[int, list[NDArray[np.float32]]] = {1: [], 2: []}
    for subject in duke.TEST_SUBJECTS:
        for n, bscan in enumerate(duke.read_subject(folder, subject), 1):
            result = segmenter.segment(bscan.image[None], duke.AXIAL_MM, duke.LATERAL_MM)
            ours, theirs = result.surfaces[0, :, PAPER_COLUMNS], bscan.experts[..., PAPER_COLUMNS]
            found.append(ours)
            experts[1].append(theirs[0])
            experts[2].append(theirs[1])
            rows, image = len(bscan.image), bscan.image[:, PAPER_COLUMNS]
            dice = compare([ours], [theirs[0]], rows)[DICE]["mean"]
            caption = f"Eye {subject}, labelled B-scan {n}: Dice {dice:.3f} against expert 1"
            cases.append(Case(caption, -dice, image, Labels(ours), Labels(theirs[0])))
    agreement = compare(experts[2], experts[1], rows)
    tables = [
        Table(
            f"Duke 6 to 10 against expert {expert}: {measure}",
            {"This model": row, "The other expert": agreement[measure]},
            {
                method: dict(zip(row, values, strict=True))
                for method, values in published.DUKE[measure, expert].items()
            },
        )
        for expert, traced in experts.items()
        for measure, row in compare(found, traced, rows).items()
    ]
    eyes = f"{len(duke.TEST_SUBJECTS)} eyes with diabetic oedema, {len(found)} B-scans"
    return Outcome(f"Heidelberg Spectralis; {eyes}", tables, cases)


def _means(values: list[NDArray[np.float64]], names: list[str]) -> Row:
    means = np.mean(values, 0)
    return dict(
        zip([*map(str, names), "mean"], [*means.tolist(), float(means.mean())], strict=True)
    )
