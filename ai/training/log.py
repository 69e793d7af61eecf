"""A run's log, and the plot of it."""

import json
from pathlib import Path

from matplotlib.figure import Figure


def log_checkpoint(out: Path, step: int, loss: float, validation: dict[str, float]) -> None:
    """Add a line to log.jsonl, and draw loss.png again."""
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
