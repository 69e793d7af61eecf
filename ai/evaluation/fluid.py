"""Fluid: Kermany's outlines, the paper's RETOUCH protocol, and a site's own labels."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from ai.anatomy import Fluid
from ai.datasets import retouch
from ai.datasets.readers import READERS, Reader
from ai.errors import UserError
from ai.evaluation import published
from ai.evaluation.labelled import score
from ai.evaluation.outcome import Case, Labels, Outcome, Row, Table
from ai.quality.ascans import reported_fluid
from ai.segmentation.segmenter import Segmenter

_MEASURES = ("Dice", "volume error, mm³")


def on_kermany(segmenter: Segmenter, folder: Path, seen: Collection[str]) -> Outcome:
    what = "Heidelberg Spectralis; diabetic oedema, neovascular AMD or drusen"
    return on_test_people(segmenter, folder, seen, READERS["kermany"], "Kermany test", what)


def on_test_people(
    segmenter: Segmenter, folder: Path, seen: Collection[str], reader: Reader, title: str, what: str
) -> Outcome:
    people = reader.split(folder)[1]
    examples = list(reader.examples(folder, _unseen(people, seen, folder)))
    scores, tables = score(segmenter, examples), []
    if segmenter.has_layers and scores.surface_error_px is not None:
        row = {"mean error, px": scores.surface_error_px}
        tables.append(Table(f"{title}: surfaces", {"This model": row}))
    if scores.dice:
        rows = {
            "Dice, pooled over every pixel": scores.dice,
            "Dice, without pixels left open": scores.dice_where_known,
            "Mean area error on a B-scan, px": scores.area_error_px,
            "Mean outlined area, px": scores.outlined_px,
        }
        tables.append(Table(f"{title}: fluid", rows))
    return Outcome(f"{what}; {len(people)} people, {len(examples)} B-scans", tables, scores.cases)


def on_retouch(segmenter: Segmenter, folder: Path, seen: Collection[str] = ()) -> Outcome:
    """Each figure is a mean over the volumes that hold that fluid."""
    names, cases = _unseen(retouch.split(folder)[1], seen, folder), []
    scores: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for name in names:
        volume = retouch.read_volume(folder, name)
        raster, vendor = volume.raster, retouch.VENDOR_OF[name]
        spacing = raster.axial_mm, raster.lateral_mm
        found = reported_fluid(segmenter.segment(volume.bscans, *spacing), *spacing)
        voxel_mm3 = raster.between_mm * raster.axial_mm * raster.lateral_mm
        for label, fluid in enumerate(Fluid, 1):
            ours, theirs = found == label, volume.fluid == label
            if theirs.any():
                dice = 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum())
                pair = dice, abs(ours.sum() - theirs.sum()) * voxel_mm3
                for key in (fluid.value, "all"):
                    scores.setdefault(vendor, {}).setdefault(key, []).append(pair)
        wettest = int(np.count_nonzero(volume.fluid, (1, 2)).argmax())
        image, ours, theirs = (v[wettest].copy() for v in (volume.bscans, found, volume.fluid))
        wrong = (ours != theirs).sum() / max(1, np.count_nonzero(ours | theirs))
        caption = f"{name}, B-scan {wettest + 1}: {wrong:.0%} of the fluid pixels differ"
        cases.append(Case(caption, wrong, image, Labels(fluid=ours), Labels(fluid=theirs)))
    tables = [
        Table(
            f"RETOUCH, {vendor}: {measure}", {"This model": _row(each, k)}, _paper(measure, vendor)
        )
        for vendor, each in scores.items()
        for k, measure in enumerate(_MEASURES)
    ]
    what = f"{', '.join(scores)}; {len(names)} eyes with neovascular AMD or vein occlusion"
    what += "; means over the eyes that have each fluid"
    return Outcome(what, tables, cases)


def _row(scores: dict[str, list[tuple[float, float]]], measure: int) -> Row:
    keys = [str(key) for key in (*Fluid, "all") if key in scores]
    return {key: float(np.mean(scores[key], 0)[measure]) for key in keys}


def _paper(measure: str, vendor: str) -> dict[str, Row]:
    methods = published.RETOUCH[measure, vendor]
    return {name: dict(zip([*Fluid, "all"], row, strict=True)) for name, row in methods.items()}


def _unseen(people: list[str], seen: Collection[str], folder: Path) -> list[str]:
    if not people:
        raise UserError(f"{folder} holds nobody of its set's test part.")
    if leaked := [person for person in people if person.casefold() in seen]:
        raise UserError(f"The model's training used {', '.join(leaked)}, now a test in {folder}.")
    return people
