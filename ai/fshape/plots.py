"""The plots of `ms evaluate`: ROC curves, PCA scree, and thickness maps of the two groups."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from ai.fshape.evaluation import Evaluation
from ai.fshape.group_tests import ALPHA, Contrast
from ai.fshape.region import Region

_STYLES = (("#0072b2", "-"), ("#009e73", "--"), ("#e69f00", "-."), ("#555555", ":"))


def draw_all(evaluation: Evaluation, folder: Path) -> Iterator[Path]:
    """Save each plot as a PNG in `folder`, and yield its path."""
    for name, draw in {"roc": _roc, "scree": _scree, "layers": _layers, "tests": _tests}.items():
        draw(evaluation).savefig(path := folder / f"{name}.png", dpi=130, bbox_inches="tight")
        yield path


def _roc(evaluation: Evaluation) -> Figure:
    figure, metrics = Figure((6.2, 6.4), layout="constrained"), evaluation.accuracy
    axes = figure.add_subplot(xlabel="1 - specificity", ylabel="Sensitivity", aspect=1)
    axes.plot([0, 1], [0, 1], color="0.85")
    for (method, scores), (color, dashes) in zip(
        evaluation.validated.scores.items(), _STYLES, strict=True
    ):
        fpr, tpr, _ = roc_curve(evaluation.cohort.groups.has_ms, scores)
        label = f"{method}: AUC {metrics.figures[method].auc}"
        axes.plot(fpr, tpr, color=color, linestyle=dashes, label=label)
    axes.legend(loc="lower right", fontsize="small")
    people = f"{metrics.healthy_people} healthy people and {metrics.ms_people} with MS"
    axes.set_title(f"{evaluation.cohort.layer}, {people}\n{metrics.method}", fontsize="medium")
    return figure


def _scree(evaluation: Evaluation) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Components", ylabel="Share of the residuals' variance")
    for fitted in evaluation.validated.fitted:
        shares = np.r_[0, fitted.variances.cumsum() / fitted.variances.sum()]
        axes.plot(shares, marker="o", markevery=[len(fitted.rule.components)])
    axes.set_title("Cumulative variance in each fold; dots mark the components kept")
    return figure


def _layers(evaluation: Evaluation) -> Figure:
    region = evaluation.cohort.region
    figure, grid = _grid(region, len(evaluation.layers), 3)
    for (healthy, ms, diff), (layer, contrast) in zip(grid, evaluation.layers.items(), strict=True):
        means = contrast.healthy.mean(0), contrast.ms.mean(0)
        scale = Normalize(np.min(means), np.max(means))
        _map(healthy, region, means[0], f"{layer}, healthy (µm)", "viridis", scale)
        _map(ms, region, means[1], f"{layer}, MS (µm)", "viridis", scale)
        _map(diff, region, contrast.difference(), "MS minus healthy (µm)", "RdBu", CenteredNorm())
    return figure


def _tests(evaluation: Evaluation) -> Figure:
    region, layer = evaluation.cohort.region, evaluation.cohort.layer
    figure, grid = _grid(region, 2, 2)
    residuals = evaluation.residuals
    contrasts = {
        "registered": Contrast(-residuals.healthy, -residuals.ms),  # residuals are thinning
        "unregistered": evaluation.layers[layer],
    }
    for (left, right), (name, contrast) in zip(grid, contrasts.items(), strict=True):
        title = f"{layer}, {name}: MS minus healthy (µm)"
        _map(left, region, contrast.difference(), title, "RdBu", CenteredNorm())
        (raw, corrected), q = contrast.shares(), contrast.corrected()
        title = f"{corrected:.0%} of points significant ({raw:.0%} uncorrected): -log10 q"
        strength = np.where(q < ALPHA, -np.log10(q.clip(1e-300)), 0)
        _map(right, region, strength, title, "Purples", Normalize(0, max(3, strength.max())))
    return figure


def _grid(region: Region, rows: int, columns: int) -> tuple[Figure, NDArray[np.object_]]:
    row_inches = 0.9 + 3.2 * region.height_mm / region.width_mm
    figure = Figure((4.8 * columns, 0.3 + rows * row_inches), layout="constrained")
    up = "top and bottom averaged" if region.symmetric else "superior is up"
    figure.supxlabel(f"mm from the fovea; nasal is right, {up}", fontsize="medium")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _map(
    axes: Axes,
    region: Region,
    values: NDArray[np.float64],
    title: str,
    colors: str,
    norm: Normalize,
) -> None:
    points, triangles = region.mesh()
    picture = axes.tripcolor(
        Triangulation(points[:, 0], points[:, 1], triangles),
        values,
        shading="gouraud",
        cmap=colors,
        norm=norm,
    )
    axes.figure.colorbar(picture, ax=axes, aspect=8)
    axes.set(aspect=1, facecolor="0.8")
    axes.margins(0)
    axes.set_title(title, fontsize="small")
