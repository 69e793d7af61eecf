"""Score fluid segmentation on the RETOUCH data set, by the paper's protocol."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from ai.core.anatomy import Fluid
from ai.datasets import retouch
from ai.datasets.readers import READERS, unseen_test_people
from ai.evaluation import published
from ai.evaluation.results import Case, EvalResult, Labels, MetricTable, Row
from ai.quality.ascans import reported_fluid
from ai.segmentation.segmenter import Segmenter

_MEASURES = ("Dice", "volume error, mm³")


def eval_retouch(segmenter: Segmenter, folder: Path, seen: Collection[str] = ()) -> EvalResult:
    """Score each fluid's Dice and volume error by vendor, as means over the eyes that have it."""
    names, cases = unseen_test_people(READERS["retouch"], folder, seen), []
    scores: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for name in names:
        volume = retouch.read_volume(folder, name)
        raster, vendor = volume.raster, retouch.VENDOR_OF[name]
        spacing = raster.axial_mm, raster.lateral_mm
        found = reported_fluid(segmenter.segment(volume.bscans, *spacing), *spacing)
        voxel_mm3 = raster.between_mm * raster.axial_mm * raster.lateral_mm
        for label, fluid in enumerate(Fluid, 1):
            predicted, true = found == label, volume.fluid == label
            if true.any():
                dice = 2 * (predicted & true).sum() / (predicted.sum() + true.sum())
                pair = dice, abs(predicted.sum() - true.sum()) * voxel_mm3
                for key in (fluid.value, "all"):
                    scores.setdefault(vendor, {}).setdefault(key, []).append(pair)
        wettest = int(np.count_nonzero(volume.fluid, (1, 2)).argmax())
        image, predicted, true = (v[wettest].copy() for v in (volume.bscans, found, volume.fluid))
        wrong = (predicted != true).sum() / max(1, np.count_nonzero(predicted | true))
        caption = f"{name}, B-scan {wettest + 1}: {wrong:.0%} of the fluid pixels differ"
        cases.append(Case(caption, wrong, image, Labels(fluid=predicted), Labels(fluid=true)))
    tables = [
        MetricTable(
            f"RETOUCH, {vendor}: {measure}",
            {"This model": _row(each, k)},
            _paper_rows(measure, vendor),
        )
        for vendor, each in scores.items()
        for k, measure in enumerate(_MEASURES)
    ]
    tested_on = f"{', '.join(scores)}; {len(names)} eyes with neovascular AMD or vein occlusion"
    tested_on += "; means over the eyes that have each fluid"
    return EvalResult(tested_on, tables, cases)


def _row(scores: dict[str, list[tuple[float, float]]], measure: int) -> Row:
    keys = [str(key) for key in (*Fluid, "all") if key in scores]
    return {key: float(np.mean(scores[key], 0)[measure]) for key in keys}


def _paper_rows(measure: str, vendor: str) -> dict[str, Row]:
    methods = published.RETOUCH[measure, vendor]
    return {name: dict(zip([*Fluid, "all"], row, strict=True)) for name, row in methods.items()}
