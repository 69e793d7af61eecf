"""Score a model on partly labelled B-scans, through the checks that `octopacs segment` runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import Fluid
from ai.core.errors import PoorScanError
from ai.datasets.example import LARGEST_DRUSE_UM, AllowedClasses, Example
from ai.evaluation.results import Case, Labels, Row, best_and_worst
from ai.quality.ascans import check_bscans, reported_fluid
from ai.segmentation.result import Readable
from ai.segmentation.segmenter import Segmenter

_MAX_UNREAD = 0.1  # the share of a B-scan's width that may be unreadable
_KEPT_CASES = 20  # this many of the best B-scans are kept, and as many of the worst


@dataclass(frozen=True)
class Tally:
    """One B-scan's counts, which are summed into the metrics."""

    person: str
    disease: str
    surface_error_px: float  # summed over the traced points
    traced_points: int
    # For each fluid, the pixels that were: found and outlined; found; outlined; and found where
    # the label is ambiguous. All are 0 for a fluid that nobody outlined on this B-scan.
    pixels: NDArray[np.int_]
    has_irf_or_srf: bool
    is_refused: bool  # its stack failed the quality checks
    without_layers: float  # the share of its width whose layers are unreadable
    without_total: float  # likewise, for the total thickness


def score_examples(
    segmenter: Segmenter, examples: Iterable[Example]
) -> tuple[list[Tally], list[Case]]:
    """Segment the examples. Return each one's tally, and the best and worst cases to draw."""
    tallies, cases = [], list[Case]()
    for n, (example, predicted, readable) in enumerate(_segment_all(segmenter, examples), 1):
        assert predicted.surfaces is not None and predicted.fluid is not None  # noqa: PT018
        is_traced = (example.highest == example.lowest) & example.has_layers
        traced = np.where(is_traced, example.highest, np.float32("nan"))
        tally = Tally(
            example.person,
            example.disease,
            float(np.abs(predicted.surfaces - traced)[is_traced].sum()),
            int(is_traced.sum()),
            np.array([_count(predicted.fluid == k, example, f) for k, f in enumerate(Fluid, 1)]),
            bool(np.isin(predicted.fluid, (1, 2)).any()),
            readable is None,
            1 - float(readable.layers[example.index].mean()) if readable else 1,
            1 - float(readable.total[example.index].mean()) if readable else 1,
        )
        tallies.append(tally)
        true = sum(
            (example.fluid == AllowedClasses[f]) * np.uint8(k) for k, f in enumerate(Fluid, 1)
        )
        if readable:
            shown = np.where(readable.total[example.index], predicted.surfaces, np.float32("nan"))
            predicted = replace(predicted, surfaces=shown)
        caption, badness = _caption(tally)
        name = example.name or f"B-scan {n}, person {example.person}"
        reference = Labels(traced, np.asarray(true))
        case = Case(f"{name}: {caption}", badness, example.image, predicted, reference)
        cases = best_and_worst([*cases, case], _KEPT_CASES)
    return tallies, cases


def surface_error(tallies: Sequence[Tally]) -> Row:
    """The mean absolute error over all traced points. The row is empty if there are none."""
    points = sum(each.traced_points for each in tallies)
    return {"mean error, px": sum(e.surface_error_px for e in tallies) / points} if points else {}


def dice(tallies: Sequence[Tally], *, where_known: bool) -> Row:
    """Each outlined fluid's Dice, pooled over the B-scans.

    With `where_known`, pixels whose label is ambiguous are left out.
    """
    totals = sum((each.pixels for each in tallies), np.zeros((len(Fluid), 4)))
    return {
        fluid: float(2 * both / (found - where_known * left_open + true))
        for fluid, (both, found, true, left_open) in zip(Fluid, totals, strict=True)
        if true
    }


def areas_px(tallies: Sequence[Tally]) -> tuple[Row, Row]:
    """Each fluid's mean area error and outlined area, on B-scans where it is outlined or found."""
    errors, outlined = dict[str, float](), dict[str, float]()
    counts = np.reshape([each.pixels for each in tallies], (-1, len(Fluid), 4))
    for fluid, (_, found, true, _) in zip(Fluid, counts.transpose(1, 2, 0), strict=True):
        if true.any():
            errors[fluid] = float(np.abs(found - true)[found + true > 0].mean())
            outlined[fluid] = float(true[found + true > 0].mean())
    return errors, outlined


def coverage(tallies: Sequence[Tally]) -> Row:
    """The shares of the B-scans that fail quality, lack measurements, or show IRF or SRF.

    One that fails quality lacks both its layers and its total thickness.
    """
    flags = {
        "refused": [each.is_refused for each in tallies],
        "lack layers on over a tenth": [each.without_layers > _MAX_UNREAD for each in tallies],
        "lack the total on over a tenth": [each.without_total > _MAX_UNREAD for each in tallies],
        "show IRF or SRF": [each.has_irf_or_srf for each in tallies],
    }
    return {name: sum(each) / len(each) for name, each in flags.items() if each}


def _segment_all(
    segmenter: Segmenter, examples: Iterable[Example]
) -> Iterator[tuple[Example, Labels, Readable | None]]:
    """Segment each stack whole, and yield each example with its labels and readable A-scans.

    A stack that fails quality has None for its readable A-scans, and no fluid.
    """
    for _, group in groupby(examples, lambda example: id(example.stack)):
        first, *rest = group
        spacing = first.axial_mm, first.lateral_mm
        seg = segmenter.segment(first.stack, *spacing)
        fluid, readable = reported_fluid(seg, *spacing), None
        if seg.has_layers:
            try:
                readable = check_bscans(first.stack, seg, segmenter, *spacing)
            except PoorScanError:
                fluid[:] = 0
        for each in (first, *rest):
            yield each, Labels(seg.surfaces[each.index], fluid[each.index]), readable


def _count(predicted: NDArray[np.bool_], example: Example, fluid: Fluid) -> list[int]:
    """One fluid's pixel counts, as `Tally.pixels` holds them."""
    if example.outlined is not None and fluid not in example.outlined:
        return [0] * 4
    truth = example.fluid == AllowedClasses[fluid]
    is_open = ~truth & (example.fluid & AllowedClasses[fluid] > 0)
    if example.outlined is not None and fluid == Fluid.PED:
        # Such a set outlines every druse, so only a taller elevation may lack an outline.
        stretches, _ = ndimage.label(predicted.any(0) & ~truth.any(0))
        is_tall = predicted.sum(0) * example.axial_mm * 1000 > LARGEST_DRUSE_UM
        is_open &= np.isin(stretches, stretches[is_tall]) & (stretches > 0)
    return [int(mask.sum()) for mask in (predicted & truth, predicted, truth, predicted & is_open)]


def _caption(tally: Tally) -> tuple[str, float]:
    """A B-scan's caption, and a sort key that is higher for a worse one."""
    if tally.traced_points:
        mean = tally.surface_error_px / tally.traced_points
        return f"{mean:.2f} px off", mean
    both, found, true, left_open = tally.pixels.sum(0)
    unread = f"{tally.without_layers:.0%} without layers"
    if not true:
        return unread, tally.without_layers + 0.2
    overlap = 2 * both / (found - left_open + true)
    return f"Dice {overlap:.2f}, {unread}", 1 - overlap + tally.without_layers
