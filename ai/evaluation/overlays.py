"""Draw pages of B-scans with the model's labels and the reference labels over them."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ai.core.anatomy import Fluid
from ai.evaluation.results import Case, Labels, best_and_worst

_MODEL_COLOR, _TRUE_COLOR = "#ffd400", "#00d0ff"
_FLUID_COLORS = dict(zip(Fluid, ("#ff5a36", "#38e07b", "#e879f9"), strict=True))
_MARGIN = 25  # rows


def save_overlays(cases: dict[str, list[Case]], path: Path) -> None:
    """Save a page with a row for each test, which shows its two best and two worst B-scans."""
    rows = [
        [(f"{test}, {'best' if n < 2 else 'worst'}", c) for n, c in enumerate(best_and_worst(each))]
        for test, each in cases.items()
    ]
    _save_page(rows, path)


def save_worst(cases: dict[str, list[Case]], path: Path) -> None:
    """Save a page of the twenty worst B-scans, taken from each data set in turn."""
    ranked = [
        (rank, name, case)
        for name, each in cases.items()
        for rank, case in enumerate(sorted(each, key=lambda case: -case.badness))
    ]
    worst = [(name, case) for _, name, case in sorted(ranked, key=lambda each: each[0])[:20]]
    _save_page([worst[n : n + 4] for n in range(0, len(worst), 4)], path)


def _save_page(rows: list[list[tuple[str, Case]]], path: Path) -> None:
    figure = Figure((20, 0.8 + 3.3 * len(rows)), layout="constrained")
    for panels, row in zip(figure.subplots(len(rows), 4, squeeze=False), rows, strict=True):
        for axes, (title, case) in zip(panels, row, strict=False):
            _draw(axes, case)
            axes.set_title(f"{title}\n{case.caption}", fontsize=10, parse_math=False)
        for axes in panels:
            axes.set_axis_off()
    handles = [
        Line2D([], [], color=_MODEL_COLOR, label="Model's surfaces"),
        Line2D([], [], color=_TRUE_COLOR, linestyle=":", label="Traced surfaces"),
        *(
            Line2D([], [], color=c, label=f"{k} (outlined: dotted)")
            for k, c in _FLUID_COLORS.items()
        ),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, facecolor="0.6")
    figure.savefig(path, dpi=100)


def _draw(axes: Axes, case: Case) -> None:
    axes.imshow(case.image, cmap="gray", aspect="auto")
    _draw_labels(axes, case.found, _MODEL_COLOR, "solid")
    _draw_labels(axes, case.true, _TRUE_COLOR, "dotted")
    if case.found.surfaces is not None and np.isfinite(case.found.surfaces).any():
        margin = _MARGIN if len(case.found.surfaces) > 1 else 4 * _MARGIN
        top, bottom = np.nanpercentile(case.found.surfaces, [0.1, 99.9])
        axes.set_ylim(min(bottom + _MARGIN, len(case.image) - 1), max(top - margin, 0))


def _draw_labels(axes: Axes, labels: Labels, color: str, style: str) -> None:
    if labels.surfaces is not None:
        width = 0.6 if style == "solid" else 1
        axes.plot(labels.surfaces.T, color=color, linestyle=style, linewidth=width)
    for label, tint in enumerate(_FLUID_COLORS.values(), 1):
        if labels.fluid is not None and (mask := labels.fluid == label).any():
            axes.contour(mask, [0.5], colors=tint, linestyles=style, linewidths=1.1)
