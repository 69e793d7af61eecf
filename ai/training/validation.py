"""Watch a run on the people that it holds out, through the path that the service runs."""

from ai.evaluation.labelled import score
from ai.segmentation.segmenter import Segmenter
from ai.training.data import LoadedSet


def validate(segmenter: Segmenter, sets: list[LoadedSet]) -> dict[str, float]:
    """For each kind of set, the mean surface error in pixels and each fluid's Dice."""
    figures = {}
    for kind in dict.fromkeys(each.spec.kind for each in sets):
        held_out = (e for each in sets if each.spec.kind == kind for e in each.validation)
        scores = score(segmenter, held_out)
        if scores.surface_error_px is not None:
            figures[f"{kind} surface error"] = scores.surface_error_px
        figures |= {f"{kind} {fluid} Dice": dice for fluid, dice in scores.dice_where_known.items()}
    return {name: round(value, 3) for name, value in figures.items()}
