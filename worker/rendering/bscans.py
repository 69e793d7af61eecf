"""Draw the report's B-scans. Layers are lines and only fluid is filled, to use few colors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from ai.core.anatomy import BM, ILM, IPL_INL, RNFL_GCL, Eye
from dicom_io.writing.codes import SEGMENT_STYLES
from worker.rendering.layout import Box
from worker.rendering.numbers import FLUID_NAMES
from worker.rendering.overlay import STRETCH, side_labels
from worker.rendering.pictures import Pictures

LEGEND_HEIGHT = 0.22
_MARGIN_MM = 0.09
PADDING = 0.22  # inches taken by a B-scan's title and margin
_LINES = {
    "ILM and Bruch's membrane": ((ILM, BM), "white"),
    "GCIPL": ((RNFL_GCL, IPL_INL), "#f0e442"),
}
_RGB = np.array([SEGMENT_STYLES[fluid].rgb for fluid in FLUID_NAMES]) / 255
_RGBA = np.vstack([np.zeros(4), np.column_stack([_RGB, np.full(len(_RGB), 0.7)])])


def draw_bscans(
    boxes: list[Box], pictures: Pictures, eye: Eye, max_aspect: float, *, is_wet: bool
) -> None:
    """Draw the foveal B-scan and the one with the most fluid, or else the foveal one unmarked.

    `max_aspect` is the largest `aspect_ratio` on the page. If space is short, it reduces the
    vertical stretch of all B-scans equally.
    """
    stretch = max(1, STRETCH * min(1, (boxes[0].height - PADDING) / boxes[0].width / max_aspect))
    most = "most fluid" if is_wet else "most fluid or RPE elevation"
    panels = [("A: fovea", 0, True), (f"B: {most}", 1, True)]
    if len(pictures.frames) == 1:
        panels = [
            (f"A: fovea, and {most}" if is_wet else "A: fovea", 0, True),
            ("A, unmarked", 0, False),
        ]
    for box, (title, k, marked) in zip(boxes, panels, strict=True):
        box.write(f"{title} (frame {pictures.frames[k]})", 8, ha="center")
        axes = box.inset(top=PADDING - 0.05, bottom=0.05).axes()
        _draw(axes, pictures, k, stretch, marked=marked)
        _label_sides(axes, pictures.angle_deg, eye)


def aspect_ratio(pictures: Pictures) -> float:
    """Return the height-to-width ratio of an eye's tallest B-scan, at full vertical stretch."""
    axial_mm, lateral_mm = pictures.pixel_mm
    rows = max(np.ptp(_row_limits(pictures, k)) for k in range(len(pictures.frames)))
    return float(STRETCH * rows * axial_mm / (pictures.bscans.shape[2] * lateral_mm))


def draw_legend(box: Box) -> None:
    edge = [withStroke(linewidth=3.5, foreground="0.25")]
    handles = [
        *(
            Line2D([], [], color=color, label=name, path_effects=edge)
            for name, (_, color) in _LINES.items()
        ),
        *(
            Patch(color=rgb, label=name)
            for name, rgb in zip(FLUID_NAMES.values(), _RGB, strict=True)
        ),
    ]
    axes = box.axes()
    axes.set_axis_off()
    axes.legend(handles=handles, loc="center", ncols=len(handles), frameon=False, fontsize=7.5)


def _row_limits(pictures: Pictures, k: int) -> tuple[float, float]:
    """Return the bottom and top row to show of B-scan `k`: its surfaces and fluid, and a margin."""
    last, margin = pictures.bscans.shape[1] - 0.5, _MARGIN_MM / pictures.pixel_mm[0]
    rows = np.append(pictures.surfaces[k], np.flatnonzero(pictures.fluid[k].any(1)))
    if not len(rows := rows[np.isfinite(rows)]):
        return last, -0.5
    return min(last, rows.max() + margin), max(-0.5, rows.min() - margin)


def _draw(axes: Axes, pictures: Pictures, k: int, stretch: float, *, marked: bool) -> None:
    aspect = stretch * pictures.pixel_mm[0] / pictures.pixel_mm[1]
    axes.imshow(pictures.bscans[k], cmap="gray", vmin=0, vmax=255, aspect=aspect)
    if marked:
        axes.imshow(_RGBA[pictures.fluid[k]], aspect=aspect, interpolation="nearest")
        for surfaces, color in _LINES.values():
            axes.plot(pictures.surfaces[k, surfaces, :].T, color=color, linewidth=0.5)
    axes.set(xlim=(-0.5, pictures.bscans.shape[2] - 0.5), ylim=_row_limits(pictures, k), anchor="N")
    axes.set_axis_off()


def _label_sides(axes: Axes, angle_deg: float, eye: Eye) -> None:
    labels = side_labels(angle_deg)
    if eye == Eye.LEFT and labels[0] == "temporal":  # mirror it to match the left eye's map
        axes.invert_xaxis()
        labels = labels[::-1]
    for x, side, name in zip((0.01, 0.99), ("left", "right"), labels, strict=True):
        axes.text(x, 0.03, name, ha=side, color="white", fontsize=6.5, transform=axes.transAxes)
