"""Score sets of single B-scans by disease: how much is readable, and how well fluid is found."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from ai.datasets.example import CONTROL, HEALTHY
from ai.datasets.readers import Reader, unseen_test_people
from ai.evaluation.intervals import with_interval
from ai.evaluation.labelled import Tally, areas_px, coverage, dice, score_examples, surface_error
from ai.evaluation.results import EvalResult, MetricTable, Row
from ai.segmentation.segmenter import Segmenter


def eval_test_set(
    segmenter: Segmenter, folder: Path, seen: Collection[str], reader: Reader, title: str, what: str
) -> EvalResult:
    """Tabulate surface error, fluid Dice and readability for a data set's test people.

    `title` begins each table's title, and `what` describes the device and the diseases. Raise
    UserError if any test person is in `seen`, the people that the model was trained on.
    """
    people = unseen_test_people(reader, folder, seen)
    tallies, cases = score_examples(segmenter, reader.examples(folder, people))
    groups, tables = _by_disease(tallies), []
    if segmenter.has_layers and surface_error(tallies):
        rows = _rows({"This model": tallies}, surface_error)
        tables.append(MetricTable(f"{title}: surfaces", rows))
    if dice(tallies, where_known=True):
        errors, outlined = areas_px(tallies)
        known = partial(dice, where_known=True)
        rows = _rows({"Dice, pooled over every pixel": tallies}, partial(dice, where_known=False))
        rows |= _rows({"Dice, without pixels left open": tallies}, known)
        rows |= {"Mean area error on a B-scan, px": errors, "Mean outlined area, px": outlined}
        tables.append(MetricTable(f"{title}: fluid", rows))
        if by_disease := _rows(groups, known):
            tables.append(
                MetricTable(f"{title}: Dice without pixels left open, by disease", by_disease)
            )
    if segmenter.has_layers:
        rows = _rows({"All": tallies} | groups, coverage)
        tables.append(MetricTable(f"{title}: shares of the B-scans", rows))
    return EvalResult(f"{what}; {len(people)} people, {len(tallies)} B-scans", tables, cases)


def _by_disease(tallies: list[Tally]) -> dict[str, list[Tally]]:
    """Group the tallies by disease, under labels that give each group's size."""
    groups = {
        disease: [each for each in tallies if each.disease == disease]
        for disease in sorted({each.disease for each in tallies} - {""})
    }
    if groups.keys() & {HEALTHY, CONTROL}:
        groups["sick"] = [each for each in tallies if each.disease not in (HEALTHY, CONTROL)]
    return {
        f"{name} ({len({each.person for each in group})} people, {len(group)} B-scans)": group
        for name, group in groups.items()
    }


def _rows(groups: dict[str, list[Tally]], metrics: Callable[[list[Tally]], Row]) -> dict[str, Row]:
    """Compute each group's metrics with their interval, and leave out the empty rows."""
    rows: dict[str, Row] = {}
    for label, tallies in groups.items():
        rows |= with_interval(label, tallies, [each.person for each in tallies], metrics)
    return {label: row for label, row in rows.items() if row}
