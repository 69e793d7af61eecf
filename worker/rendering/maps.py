"""Draw the thickness maps with their grids, and the thinning map, oriented as a fundus view.

For color-blind readers, each color map is monotonic in lightness on either side of its middle, and
none contrasts red with green.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from matplotlib.tri import Triangulation
from numpy.typing import NDArray

from ai.core.anatomy import Eye, Layer
from ai.core.findings import TOTAL, Findings, number
from ai.measure import zones
from ai.measure.maps import ThinningMap
from worker.rendering.layout import FAINT, Box
from worker.rendering.pictures import Pictures

TITLE, SCALE = 0.19, 0.3  # inches for the title above a map and the color bar below it
_TOTAL_UM, _GCIPL_UM, _THINNING_UM = (200, 500), (0, 120), 30
_OUTLINE = [withStroke(linewidth=2, foreground="black")]
_NO_DATA = "0.8"
COLORMAPS = _SEQUENTIAL, _DIVERGING = "viridis", "PuOr"


def draw_maps(box: Box, findings: Findings, pictures: Pictures, eye: Eye) -> None:
    """Draw total thickness with the ETDRS grid, and GCIPL thickness with the annulus sectors."""
    assert findings.thickness_um is not None
    left, right = box.columns(2, 0.06 * box.width)
    size = min(11, 4 * min(left.width, left.height - TITLE - SCALE))
    total = _draw_map(left, "Total thickness, µm", pictures.total_um, _TOTAL_UM, pictures, eye)
    _draw_etdrs(total, findings.thickness_um[TOTAL], size)
    for k, offset_mm in enumerate(pictures.offsets_mm):
        _mark_bscan(total, "AB"[k], offset_mm, pictures.angle_deg)
    gcipl = _draw_map(right, "GCIPL thickness, µm", pictures.gcipl_um, _GCIPL_UM, pictures, eye)
    _draw_annulus(gcipl, findings.thickness_um[Layer.GCIPL], size)


def draw_thinning(box: Box, thinning: ThinningMap, eye: Eye) -> None:
    """Draw where the layer is thinner or thicker than the F-shape atlas."""
    axes = box.inset(bottom=SCALE).axes()
    picture = axes.tripcolor(
        Triangulation(thinning.points[:, 0], thinning.points[:, 1], thinning.triangles),
        -thinning.um, cmap=_DIVERGING, vmin=-_THINNING_UM, vmax=_THINNING_UM, rasterized=True,
    )  # fmt: skip
    half_x, half_y = abs(thinning.points).max(0)
    axes.set(facecolor=_NO_DATA, aspect=1, xticks=[], yticks=[], ylim=(-half_y, half_y))
    axes.set_xlim((-half_x, half_x) if eye == Eye.RIGHT else (half_x, -half_x))
    for x, letter in ((0.95 * half_x, "N"), (-0.95 * half_x, "T")):
        _write(axes, np.array([x, 0]), letter, 6.5)
    labels = [f"{_THINNING_UM} µm thinner", "F-shape atlas", f"{_THINNING_UM} µm thicker"]
    _draw_colorbar(box.inset(left=box.width / 2 - 1.1, right=box.width / 2 - 1.1), picture, labels)


def _draw_map(
    box: Box,
    title: str,
    values: NDArray[np.float16],
    um: tuple[int, int],
    pictures: Pictures,
    eye: Eye,
) -> Axes:
    side = min(box.width, box.height - TITLE - SCALE)
    spare = (box.width - side) / 2
    box = box.inset(spare, 0, spare, box.height - TITLE - SCALE - side)
    box.write(title, 8, ha="center")
    axes = box.inset(top=TITLE, bottom=SCALE).axes()
    picture = axes.imshow(
        values.astype(np.float32),
        extent=(-3, 3, -3, 3), origin="lower", cmap=_SEQUENTIAL, vmin=um[0], vmax=um[1],
    )  # fmt: skip
    axes.set(facecolor=_NO_DATA, xticks=[], yticks=[], ylim=(-3, 3))
    # In the fundus view of a right eye, nasal is on the viewer's right.
    axes.set_xlim((-3, 3) if eye == Eye.RIGHT else (3, -3))
    for degrees, letter in zip(
        (0, 90, 180, 270), "NSTI" if pictures.knows_up else "N?T?", strict=True
    ):
        _write(axes, _polar(2.77, degrees), letter, 3.3 * min(side, 2.2))
    labels = [f"≤{um[0]}" if um[0] else "0", f"{sum(um) // 2}", f"≥{um[1]}"]
    _draw_colorbar(box.inset(left=0.12, right=0.12), picture, labels)
    return axes


def _draw_colorbar(box: Box, picture: ScalarMappable, labels: list[str]) -> None:
    axes = box.inset(top=box.height - SCALE + 0.04, bottom=SCALE - 0.1).axes()
    bar = box.page.colorbar(picture, axes, orientation="horizontal")
    bar.set_ticks(np.linspace(*picture.get_clim(), len(labels)).tolist(), labels=labels)
    axes.tick_params(length=2, pad=1, labelsize=6.5, labelcolor=FAINT)


def _mark_bscan(axes: Axes, name: str, offset_mm: float, degrees: float) -> None:
    """Mark a B-scan's position at the map's edges. A line across would look like a minus sign."""
    if abs(offset_mm) > 3:
        return
    middle, along = _polar(offset_mm, degrees + 90), _polar(1, degrees)
    # Labels A and B go at opposite ends, because the two B-scans can be adjacent.
    for unit, label in zip((-along, along), (name, "") if name == "A" else ("", name), strict=True):
        edge = middle + unit * min((3 - np.sign(unit) * middle) / np.maximum(abs(unit), 1e-9))
        axes.plot(*np.transpose([edge, edge + 0.08 * unit]), "k", linewidth=0.7, clip_on=False)
        if abs(unit[0]) > abs(unit[1]):
            x, y = edge + 0.25 * unit
            axes.text(x, y, label, fontsize=6.5, ha="center", va="center")
        elif label:  # inside the map, as the title and color bar leave no room outside
            _write(axes, edge - 0.25 * unit + (0.4, 0), label, 6.5)


def _draw_etdrs(axes: Axes, means: dict[str, float | None], size: float) -> None:
    for radius in (0.5, 1.5, 3):
        _ellipse(axes, radius, radius)
    _write(axes, np.zeros(2), number(means["center"], 0), size)
    for side, degrees in zones.QUADRANTS.items():
        _spoke(axes, degrees + 45, (0.5, 0.5), (3, 3))
        for ring, radius in (("inner", 1.02), ("outer", 2.06)):
            _write(axes, _polar(radius, degrees), number(means[f"{ring}_{side}"], 0), size)


def _draw_annulus(axes: Axes, means: dict[str, float | None], size: float) -> None:
    for half_axes in zones.ANNULUS_MM:
        _ellipse(axes, *half_axes)
    for side, degrees in zones.SEXTANTS.items():
        _spoke(axes, degrees + 30, *zones.ANNULUS_MM)
        _write(axes, _polar(1.4, degrees), number(means[f"annulus_{side}"], 0), size)


def _polar(radius: float, degrees: float) -> NDArray[np.float64]:
    return np.array([radius * np.cos(np.radians(degrees)), radius * np.sin(np.radians(degrees))])


def _ellipse(axes: Axes, a: float, b: float) -> None:
    axes.add_patch(Ellipse((0, 0), 2 * a, 2 * b, fill=False, color="white", linewidth=0.6))


def _spoke(axes: Axes, degrees: float, *ellipses: tuple[float, float]) -> None:
    """Draw the radial line at `degrees` between two ellipses, each given by its half axes."""
    x, y = _polar(1, degrees)
    radii = np.array([1 / np.hypot(x / a, y / b) for a, b in ellipses])
    axes.plot(radii * x, radii * y, color="white", linewidth=0.6)


def _write(axes: Axes, at: NDArray[np.float64], text: str, size: float) -> None:
    axes.text(
        at[0], at[1], text,
        color="white", fontsize=size, ha="center", va="center", path_effects=_OUTLINE,
    )  # fmt: skip
