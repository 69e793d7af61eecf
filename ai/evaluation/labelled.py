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
from ai.evaluation.trial_result import Case, Labels, Row, best_and_worst
from ai.quality.ascans import check_bscans, reported_fluid
from ai.segmentation.result import Readable
from ai.segmentation.segmenter import Segmenter

_MOST_UNREAD = 0.1  # of a B-scan's width
_KEPT_CASES = 20  # of the best, and of the worst


@dataclass(frozen=True)
class Tally:
    """What one B-scan adds to each figure."""

    person: str
    disease: str
    surface_error_px: float  # summed over the traced points
    traced_points: int
    # For each fluid, the pixels that were: found and outlined; found; outlined; and found where
    # the label leaves it open. All are 0 for a fluid that nobody outlined on this B-scan.
    pixels: NDArray[np.int_]
    has_irf_or_srf: bool
    is_refused: bool
    without_layers: float  # the share of its width
    without_total: float


def score(segmenter: Segmenter, examples: Iterable[Example]) -> tuple[list[Tally], list[Case]]:
    """Each B-scan's tally, and the best and the worst of them."""
    tallies, cases = [], list[Case]()
    for n, (example, ours, readable) in enumerate(_segmented(segmenter, examples), 1):
        assert ours.surfaces is not None and ours.fluid is not None  # noqa: PT018
        is_traced = (example.highest == example.lowest) & example.has_layers
        traced = np.where(is_traced, example.highest, np.float32("nan"))
        tally = Tally(
            example.person,
            example.disease,
            float(np.abs(ours.surfaces - traced)[is_traced].sum()),
            int(is_traced.sum()),
            np.array([_count(ours.fluid == k, example, f) for k, f in enumerate(Fluid, 1)]),
            bool(np.isin(ours.fluid, (1, 2)).any()),
            readable is None,
            1 - float(readable.layers[example.index].mean()) if readable else 1,
            1 - float(readable.total[example.index].mean()) if readable else 1,
        )
        tallies.append(tally)
        true = sum(
            (example.fluid == AllowedClasses[f]) * np.uint8(k) for k, f in enumerate(Fluid, 1)
        )
        if readable:
            shown = np.where(readable.total[example.index], ours.surfaces, np.float32("nan"))
            ours = replace(ours, surfaces=shown)
        caption, badness = _verdict(tally)
        name = example.name or f"B-scan {n}, person {example.person}"
        case = Case(
            f"{name}: {caption}", badness, example.image, ours, Labels(traced, np.asarray(true))
        )
        cases = best_and_worst([*cases, case], _KEPT_CASES)
    return tallies, cases


def surface_error(tallies: Sequence[Tally]) -> Row:
    points = sum(each.traced_points for each in tallies)
    return {"mean error, px": sum(e.surface_error_px for e in tallies) / points} if points else {}


def dice(tallies: Sequence[Tally], *, where_known: bool) -> Row:
    """For each outlined fluid, pooled over every pixel or without those left open."""
    totals = sum((each.pixels for each in tallies), np.zeros((len(Fluid), 4)))
    return {
        fluid: float(2 * both / (found - where_known * left_open + true))
        for fluid, (both, found, true, left_open) in zip(Fluid, totals, strict=True)
        if true
    }


def areas_px(tallies: Sequence[Tally]) -> tuple[Row, Row]:
    """Each fluid's mean error and outlined area, on the B-scans where it is outlined or found."""
    errors, outlined = dict[str, float](), dict[str, float]()
    counts = np.reshape([each.pixels for each in tallies], (-1, len(Fluid), 4))
    for fluid, (_, found, true, _) in zip(Fluid, counts.transpose(1, 2, 0), strict=True):
        if true.any():
            errors[fluid] = float(np.abs(found - true)[found + true > 0].mean())
            outlined[fluid] = float(true[found + true > 0].mean())
    return errors, outlined


def coverage(tallies: Sequence[Tally]) -> Row:
    """Shares of the B-scans. A refused one lacks everything."""
    flags = {
        "refused": [each.is_refused for each in tallies],
        "lack layers on over a tenth": [each.without_layers > _MOST_UNREAD for each in tallies],
        "lack the total on over a tenth": [each.without_total > _MOST_UNREAD for each in tallies],
        "show IRF or SRF": [each.has_irf_or_srf for each in tallies],
    }
    return {name: sum(each) / len(each) for name, each in flags.items() if each}


def _segmented(
    segmenter: Segmenter, examples: Iterable[Example]
) -> Iterator[tuple[Example, Labels, Readable | None]]:
    """Each stack is segmented whole. One that is refused has no readable A-scans, and no fluid."""
    for _, group in groupby(examples, lambda example: id(example.stack)):
        first, *rest = group
        spacing = first.axial_mm, first.lateral_mm
        found = segmenter.segment(first.stack, *spacing)
        fluid, readable = reported_fluid(found, *spacing), None
        if found.has_layers:
            try:
                readable = check_bscans(first.stack, found, segmenter, *spacing)
            except PoorScanError:
                fluid[:] = 0
        for each in (first, *rest):
            yield each, Labels(found.surfaces[each.index], fluid[each.index]), readable


def _count(guess: NDArray[np.bool_], example: Example, fluid: Fluid) -> list[int]:
    if example.outlined is not None and fluid not in example.outlined:
        return [0] * 4
    truth = example.fluid == AllowedClasses[fluid]
    is_open = ~truth & (example.fluid & AllowedClasses[fluid] > 0)
    if example.outlined is not None and fluid == Fluid.PED:
        # Only an elevation that is too tall for a druse may have been passed over.
        stretches, _ = ndimage.label(guess.any(0) & ~truth.any(0))
        is_tall = guess.sum(0) * example.axial_mm * 1000 > LARGEST_DRUSE_UM
        is_open &= np.isin(stretches, stretches[is_tall]) & (stretches > 0)
    return [int(mask.sum()) for mask in (guess & truth, guess, truth, guess & is_open)]


def _verdict(tally: Tally) -> tuple[str, float]:
    """A caption, and a number that is higher for a worse B-scan."""
    if tally.traced_points:
        mean = tally.surface_error_px / tally.traced_points
        return f"{mean:.2f} px off", mean
    both, found, true, left_open = tally.pixels.sum(0)
    unread = f"{tally.without_layers:.0%} without layers"
    if not true:
        return unread, tally.without_layers + 0.2
    overlap = 2 * both / (found - left_open + true)
    return f"Dice {overlap:.2f}, {unread}", 1 - overlap + tally.without_layers
