"""Test whether the model's doubt, or uncertainty, predicts its errors on traced surfaces."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from ai.core.errors import UserError
from ai.datasets import duke
from ai.datasets.example import Example
from ai.evaluation.results import EvalResult, MetricTable
from ai.segmentation.segmenter import Segmenter

_GROSS_UM = 20  # a larger error is a gross one
_PERCENTILES = (0, 50, 80, 95, 99, 100)


def eval_doubt(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Relate doubt to surface error on the Duke test eyes."""
    examples = duke.examples(folder, list(duke.TEST_SUBJECTS))
    tables = doubt_tables(segmenter, examples, "Duke 6 to 10")
    return EvalResult(
        "Heidelberg Spectralis; 5 eyes with diabetic oedema, both experts' mean", tables
    )


def doubt_tables(
    segmenter: Segmenter, examples: Iterable[Example], title: str
) -> list[MetricTable]:
    """Tabulate the error by percentile of doubt, and doubt's AUC as a test for a gross error.

    Each traced point of each surface counts once.
    """
    parts = []
    for each in examples:
        seg = segmenter.segment(each.image[None], each.axial_mm, each.lateral_mm)
        if not seg.doubt:
            raise UserError("Cannot test doubt: a model whose card has format 1 reports none.")
        error_um = np.abs(seg.surfaces[0] - each.highest) * each.axial_mm * 1000
        parts.append(np.stack([seg.doubt.surfaces_um[0], error_um])[:, each.highest == each.lowest])
    doubt, error = np.concatenate(parts, 1)
    order, rows = doubt.argsort(), {}
    for low, high in pairwise(_PERCENTILES):
        chosen = order[len(order) * low // 100 : len(order) * high // 100]
        rows[f"Percentiles {low} to {high}"] = {
            "mean doubt, µm": float(doubt[chosen].mean()),
            "mean error, µm": float(error[chosen].mean()),
            f"share over {_GROSS_UM} µm": float((error[chosen] > _GROSS_UM).mean()),
        }
    tables = [MetricTable(f"{title}: surface points, by the model's doubt", rows)]
    if 0 < (is_gross := error > _GROSS_UM).mean() < 1:
        auc = {"This model": {"AUC": float(roc_auc_score(is_gross, doubt))}}
        tables.append(
            MetricTable(f"{title}: doubt as a test for an error over {_GROSS_UM} µm", auc)
        )
    return tables
