"""Watch a run on the people that it holds out, through the path that the service runs."""

from pathlib import Path

from ai.datasets.example import CONTROL, HEALTHY
from ai.evaluation.labelled import coverage, dice, score, surface_error
from ai.evaluation.overlays import save_worst
from ai.segmentation.segmenter import Segmenter
from ai.training.data import LoadedSet


def validate(
    segmenter: Segmenter, sets: list[LoadedSet], overlays: Path | None = None
) -> dict[str, float]:
    """For each kind of set, the mean surface error in pixels, each fluid's Dice, and two shares of
    its B-scans. The worst B-scans are drawn in `overlays`.
    """
    figures, cases = dict[str, float](), {}
    for kind in dict.fromkeys(each.spec.kind for each in sets if each.validation):
        held_out = (e for each in sets if each.spec.kind == kind for e in each.validation)
        tallies, cases[kind] = score(segmenter, held_out)
        found = dict(zip(["surface error"], surface_error(tallies).values(), strict=False))
        found |= {f"{fluid} Dice": d for fluid, d in dice(tallies, where_known=True).items()}
        if segmenter.has_layers and not any(each.traced_points for each in tallies):
            found["lack layers"] = coverage(tallies)["lack layers on over a tenth"]
        if dry := [each for each in tallies if each.disease in (HEALTHY, CONTROL)]:
            found["false fluid"] = coverage(dry)["show IRF or SRF"]
        figures |= {f"{kind} {name}": round(value, 3) for name, value in found.items()}
    if overlays and cases:
        save_worst({str(kind): each for kind, each in cases.items()}, overlays)
    return figures
