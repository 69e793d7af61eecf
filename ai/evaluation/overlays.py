"""One page of each test's best and worst B-scans."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ai.anatomy import Fluid
from ai.evaluation.outcome import Case, Labels, best_and_worst

_OURS, _THEIRS = "#ffd400", "#00d0ff"
_FLUID_COLORS = dict(zip(Fluid, ("#ff5a36", "#38e07b", "#e879f9"), strict=True))
_MARGIN = 25  # rows


def save_overlays(cases: dict[str, list[Case]], path: Path) -> None:
    figure = Figure((20, 0.8 + 3.3 * len(cases)), layout="constrained")
    grid = figure.subplots(len(cases), 4, squeeze=False)
    for row, (test, each) in zip(grid, cases.items(), strict=True):
        shown = best_and_worst(each)
        for n, (axes, case) in enumerate(zip(row, shown, strict=False)):
            _draw(axes, case)
            title = f"{test}, {'best' if n < 2 else 'worst'}\n{case.caption}"
            axes.set_title(title, fontsize=10, parse_math=False)
        for axes in row:
            axes.set_axis_off()
    handles = [
        Line2D([], [], color=_OURS, label="Model's surfaces"),
        Line2D([], [], color=_THEIRS, linestyle=":", label="Traced surfaces"),
        *(
            Line2D([], [], color=c, label=f"{k} (outlined: dotted)")
            for k, c in _FLUID_COLORS.items()
        ),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, facecolor="0.6")
    figure.savefig(path, dpi=100)


def _draw(axes: Axes, case: Case) -> None:
    axes.imshow(case.image, cmap="gray", aspect="auto")
    _draw_labels(axes, case.found, _OURS, "solid")
    _draw_labels(axes, case.true, _THEIRS, "dotted")
    if case.found.surfaces is not None:
        margin = _MARGIN if len(case.found.surfaces) > 1 else 4 * _MARGIN
        top, bottom = np.percentile(case.found.surfaces, [0.1, 99.9])
        axes.set_ylim(min(bottom + _MARGIN, len(case.image) - 1), max(top - margin, 0))


def _draw_labels(axes: Axes, labels: Labels, color: str, style: str) -> None:
    if labels.surfaces is not None:
        width = 0.6 if style == "solid" else 1
        axes.plot(labels.surfaces.T, color=color, linestyle=style, linewidth=width)
    for label, tint in enumerate(_FLUID_COLORS.values(), 1):
        if labels.fluid is not None and (mask := labels.fluid == label).any():
            axes.contour(mask, [0.5], colors=tint, linestyles=style, linewidths=1.1)
