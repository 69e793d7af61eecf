"""Score layers on the Duke test eyes by the paper's three metrics, and their fluid by overlap."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import SURFACES, Layer
from ai.datasets import duke
from ai.evaluation import published
from ai.evaluation.intervals import with_interval
from ai.evaluation.results import Case, EvalResult, Labels, MetricTable, Row
from ai.quality.ascans import reported_fluid
from ai.segmentation.result import layer_labels
from ai.segmentation.segmenter import Segmenter

PAPER_COLUMNS = slice(119, 650)  # 120 to 650, counted from 1
DICE, THICKNESS, CONTOUR = "Dice", "thickness error, px", "contour error, px"


def compare_layers(
    found: list[NDArray[np.float32]], true: list[NDArray[np.float32]], rows: int
) -> dict[str, Row]:
    """Compute Dice, thickness error and contour error between two lists of B-scans' surfaces.

    Each is a mean over the B-scans. Untraced columns are left out.
    """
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


def eval_duke(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Score the layers against each of Duke's two experts, beside the paper's results."""
    found, cases, people, by_bscan = [], [], [], []
    experts: dict[int, list[NDArray[np.float32]]] = {1: [], 2: []}
    for subject in duke.TEST_SUBJECTS:
        for n, bscan in enumerate(duke.read_subject(folder, subject), 1):
            result = segmenter.segment(bscan.image[None], duke.AXIAL_MM, duke.LATERAL_MM)
            ours, theirs = result.surfaces[0, :, PAPER_COLUMNS], bscan.experts[..., PAPER_COLUMNS]
            found.append(ours)
            experts[1].append(theirs[0])
            experts[2].append(theirs[1])
            rows, image = len(bscan.image), bscan.image[:, PAPER_COLUMNS]
            dice, other = (compare_layers([ours], [each], rows)[DICE]["mean"] for each in theirs)
            people.append(subject)
            by_bscan.append((dice, other))
            caption = f"Eye {subject}, labelled B-scan {n}: Dice {dice:.3f} against expert 1"
            cases.append(Case(caption, -dice, image, Labels(ours), Labels(theirs[0])))
    agreement = compare_layers(experts[2], experts[1], rows)
    tables = [
        MetricTable(
            f"Duke 6 to 10 against expert {expert}: {measure}",
            {"This model": row, "The other expert": agreement[measure]},
            {
                method: dict(zip(row, values, strict=True))
                for method, values in published.DUKE[measure, expert].items()
            },
        )
        for expert, traced in experts.items()
        for measure, row in compare_layers(found, traced, rows).items()
    ]
    means = with_interval("This model", by_bscan, people, _mean_by_expert)
    tables.append(MetricTable("Duke 6 to 10: mean Dice", means))
    eyes = f"{len(duke.TEST_SUBJECTS)} eyes with diabetic oedema, {len(found)} B-scans"
    return EvalResult(f"Heidelberg Spectralis; {eyes}", tables, cases)


def eval_duke_fluid(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Report the recall and precision of IRF and SRF against Duke's outlines, for each eye.

    Those outlines are generous: they include swollen tissue, whereas the model outlines cysts.
    """
    rows, spacing = {}, (duke.AXIAL_MM, duke.LATERAL_MM)
    for subject in duke.TEST_SUBJECTS:
        counts = np.zeros(3)
        for bscan in duke.read_subject(folder, subject):
            (fluid,) = reported_fluid(segmenter.segment(bscan.image[None], *spacing), *spacing)
            ours = np.isin(fluid, (1, 2)) & np.isfinite(bscan.experts[0, 0])
            counts += ours.sum(), bscan.fluid.sum(), (ours & bscan.fluid).sum()
        found, outlined, both = counts.tolist()
        shares = {"of the outlined, found": both / max(1, outlined)}
        shares["of the found, outlined"] = both / max(1, found)
        rows[f"Eye {subject}"] = {"found, px": found, "outlined, px": outlined} | shares
    table = MetricTable("Duke 6 to 10: IRF and SRF against the outlines", rows)
    return EvalResult(f"Heidelberg Spectralis; {len(rows)} eyes with diabetic oedema", [table])


def _mean_by_expert(pairs: list[tuple[float, float]]) -> Row:
    return {f"expert {n}": float(mean) for n, mean in enumerate(np.mean(pairs, 0), 1)}


def _means(values: list[NDArray[np.float64]], names: list[str]) -> Row:
    means = np.mean(values, 0)
    return dict(
        zip([*map(str, names), "mean"], [*means.tolist(), float(means.mean())], strict=True)
    )
