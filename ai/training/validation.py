"""Validate a training run on its held-out people, with the service's own inference and checks."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from ai.datasets.example import CONTROL, HEALTHY
from ai.evaluation.labelled import coverage, dice, score_examples, surface_error
from ai.evaluation.overlays import save_worst
from ai.segmentation.segmenter import Segmenter
from ai.training.data import LoadedSet


def validate(
    segmenter: Segmenter, sets: list[LoadedSet], overlays: Path | None = None
) -> dict[str, float]:
    """Score the validation examples of each kind of set, and draw the worst in `overlays`.

    The metrics, where they apply, are the mean surface error in pixels, each fluid's Dice, the
    share of B-scans that lack layers, and the share of dry ones that show fluid.
    """
    metrics, cases = dict[str, float](), {}
    for kind in dict.fromkeys(each.spec.kind for each in sets if each.validation):
        held_out = (e for each in sets if each.spec.kind == kind for e in each.validation)
        tallies, cases[kind] = score_examples(segmenter, held_out)
        row = dict(zip(["surface error"], surface_error(tallies).values(), strict=False))
        row |= {f"{fluid} Dice": d for fluid, d in dice(tallies, where_known=True).items()}
        if segmenter.has_layers and not any(each.traced_points for each in tallies):
            row["lack layers"] = coverage(tallies)["lack layers on over a tenth"]
        if dry := [each for each in tallies if each.disease in (HEALTHY, CONTROL)]:
            row["false fluid"] = coverage(dry)["show IRF or SRF"]
        metrics |= {f"{kind} {name}": round(value, 3) for name, value in row.items()}
    if overlays and cases:
        save_worst({str(kind): each for kind, each in cases.items()}, overlays)
    return metrics


def log_checkpoint(out: Path, step: int, loss: float, validation: dict[str, float]) -> None:
    """Append a checkpoint's loss and metrics to log.jsonl, and redraw loss.png."""
    path = out / "log.jsonl"
    with path.open("a") as log:
        print(json.dumps({"step": step, "loss": round(loss, 4)} | validation), file=log)
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    panels = {
        "Training loss": ["loss"],
        "Validation surface error, px": [name for name in validation if "error" in name],
        "Validation Dice": [name for name in validation if "Dice" in name],
    }
    panels = {title: names for title, names in panels.items() if names}
    figure = Figure((4.5 * len(panels), 3.5), layout="constrained")
    for n, (title, names) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), n, title=title, xlabel="Step")
        for name in names:
            axes.plot([e["step"] for e in entries], [e[name] for e in entries], ".-", label=name)
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(out / "loss.png")
