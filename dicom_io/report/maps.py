"""Thickness maps with their grids, turned as a clinician sees the fundus."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke

from ai.anatomy import Eye
from ai.measure import zones
from ai.measure.maps import FovealFrame, Map

_OUTLINE = [withStroke(linewidth=2.2, foreground="black")]
_MISSING = "n/a"


def draw_map(axes: Axes, values: Map, frame: FovealFrame, eye: Eye, um: tuple[int, int]) -> None:
    axes.set_facecolor("0.8")
    picture = axes.imshow(
        frame.sample(values, zones.X, zones.Y),
        extent=(-3, 3, -3, 3), origin="lower", cmap="viridis", vmin=um[0], vmax=um[1],
    )  # fmt: skip
    axes.figure.colorbar(picture, ax=axes, shrink=0.8, pad=0.02, label="µm", extend="both")
    # The nose is to the viewer's right in a right eye.
    axes.set_xlim((-3, 3) if eye == Eye.RIGHT else (3, -3))
    axes.set_xticks([-2.4, 2.4], ["temporal", "nasal"])
    axes.set_yticks(
        [-2.3, 2.3],
        ["inferior", "superior"] if frame.raster.knows_up else ["?", "?"],
        rotation=90,
        va="center",
    )
    axes.tick_params(length=0, labelsize=8)


def draw_etdrs(axes: Axes, means: dict[str, float | None]) -> None:
    for radius in (0.5, 1.5, 3):
        _ellipse(axes, radius, radius)
    _write(axes, 0, 0, means["center"])
    for side, degrees in zones.QUADRANTS.items():
        _spoke(axes, degrees + 45, (0.5, 0.5), (3, 3))
        for ring, radii in zones.RINGS_MM.items():
            _write(axes, sum(radii) / 2, degrees, means[f"{ring}_{side}"])


def draw_annulus(axes: Axes, means: dict[str, float | None]) -> None:
    for half_axes in zones.ANNULUS_MM:
        _ellipse(axes, *half_axes)
    for side, degrees in zones.SEXTANTS.items():
        _spoke(axes, degrees + 30, *zones.ANNULUS_MM)
        _write(axes, 1.4, degrees, means[f"annulus_{side}"])


def _ellipse(axes: Axes, a: float, b: float) -> None:
    axes.add_patch(Ellipse((0, 0), 2 * a, 2 * b, fill=False, color="white", linewidth=0.7))


def _spoke(axes: Axes, degrees: float, *ellipses: tuple[float, float]) -> None:
    x, y = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    radii = np.array([1 / np.hypot(x / a, y / b) for a, b in ellipses])
    axes.plot(radii * x, radii * y, color="white", linewidth=0.7)


def _write(axes: Axes, radius: float, degrees: float, um: float | None) -> None:
    axes.text(
        radius * np.cos(np.radians(degrees)),
        radius * np.sin(np.radians(degrees)),
        _MISSING if um is None else f"{um:.0f}",
        color="white", fontsize=10, ha="center", va="center", path_effects=_OUTLINE,
    )  # fmt: skip
