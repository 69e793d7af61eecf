"""Score a model on any partly labelled B-scans."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import Fluid
from ai.datasets.example import Example, May
from ai.evaluation.outcome import Case, Labels, Row, best_and_worst
from ai.quality.ascans import reported_fluid
from ai.segmentation.segmenter import Segmenter


@dataclass(frozen=True)
class Scores:
    surface_error_px: float | None  # where surfaces were traced
    dice: Row  # for each fluid that was outlined, pooled over every pixel
    dice_where_known: Row  # without the pixels whose label leaves that fluid open
    area_error_px: Row  # the mean over the B-scans where it was outlined or found
    outlined_px: Row  # the mean over the same B-scans
    cases: list[Case]


def score(segmenter: Segmenter, examples: Iterable[Example]) -> Scores:
    errors, counts = [], []
    cases: list[Case] = []
    for n, (example, surfaces, fluid) in enumerate(_segmented(segmenter, examples), 1):
        is_traced = (example.highest == example.lowest) & example.has_layers
        traced = np.where(is_traced, example.highest, np.float32("nan"))
        error = np.abs(surfaces - traced)
        errors.append((np.nansum(error), np.isfinite(error).sum()))
        true = sum((example.fluid == May[f]) * np.uint8(k) for k, f in enumerate(Fluid, 1))
        counts.append([_count(fluid == k, example.fluid, f) for k, f in enumerate(Fluid, 1)])
        name = f"B-scan {n}, person {example.person}"
        ours, theirs = Labels(surfaces, fluid), Labels(traced, np.asarray(true))
        if is_traced.any():
            mean = float(np.nanmean(error))
            cases.append(Case(f"{name}: {mean:.2f} px off", mean, example.image, ours, theirs))
        elif np.any(true):
            both, *sizes, _ = np.sum(counts[-1], 0)
            dice = 2 * both / sum(sizes)
            cases.append(Case(f"{name}: Dice {dice:.2f}", -dice, example.image, ours, theirs))
        cases = best_and_worst(cases)
    return _scores(np.reshape(errors, (-1, 2)), np.reshape(counts, (-1, len(Fluid), 4)), cases)


def _segmented(
    segmenter: Segmenter, examples: Iterable[Example]
) -> Iterator[tuple[Example, NDArray[np.float32], NDArray[np.uint8]]]:
    """Each stack is segmented whole, as the service does it."""
    for _, group in groupby(examples, lambda example: id(example.stack)):
        first, *rest = group
        found = segmenter.segment(first.stack, first.axial_mm, first.lateral_mm)
        fluid = reported_fluid(found, first.axial_mm, first.lateral_mm)
        yield from (
            (each, found.surfaces[each.index], fluid[each.index]) for each in (first, *rest)
        )


def _count(guess: NDArray[np.bool_], may: NDArray[np.uint8], fluid: Fluid) -> list[int]:
    """Pixels: found and outlined, found, outlined, and found where the label leaves it open."""
    truth = may == May[fluid]
    is_open = ~truth & (may & May[fluid] > 0)
    return [int(mask.sum()) for mask in (guess & truth, guess, truth, guess & is_open)]


def _scores(errors: NDArray[np.float64], counts: NDArray[np.int64], cases: list[Case]) -> Scores:
    error, traced = errors.sum(0)
    scores = Scores(float(error / traced) if traced else None, {}, {}, {}, {}, cases)
    for fluid, (both, found, true, left_open) in zip(Fluid, counts.transpose(1, 2, 0), strict=True):
        if true.any():
            either = found + true > 0
            scores.dice[fluid] = float(2 * both.sum() / (found + true).sum())
            scores.dice_where_known[fluid] = float(
                2 * both.sum() / (found - left_open + true).sum()
            )
            scores.area_error_px[fluid] = float(np.abs(found - true)[either].mean())
            scores.outlined_px[fluid] = float(true[either].mean())
    return scores
