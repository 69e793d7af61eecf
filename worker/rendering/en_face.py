"""A square of the page that shows the macula as an examiner sees it, with its grids."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from ai.core.anatomy import Eye
from ai.core.findings import number
from ai.core.norms import Rank
from ai.measure import zones
from worker.rendering.backdrop import HALF_MM
from worker.rendering.colors import BAND_STYLES, LEGEND_HEIGHT, Pixels, to_image
from worker.rendering.drawing import CENTER, FAINT, INK, RULE, WHITE, Box, Color, arc
from worker.rendering.fonts import text_width
from worker.rendering.pictures import Pictures

SIDE, TITLE_HEIGHT = 360, 13  # a map's pixels across, and the points above it
_CIRCLE = np.arange(0, 361, 6)


@dataclass(frozen=True)
class EnFace:
    """Places mm from the fovea, with x nasal and y superior, on a square box."""

    box: Box
    eye: Eye
    legend: Box

    @classmethod
    def under(cls, box: Box, title: str, eye: Eye) -> Self:
        """Write a title, and take the largest square between it and a legend."""
        side = min(box.width, box.height - TITLE_HEIGHT - LEGEND_HEIGHT)
        spare = (box.width - side) / 2
        box.write(title, 8.5, CENTER, bold=True)
        square, legend = box.inset(spare, TITLE_HEIGHT, spare).split(side)
        return cls(square, eye, legend)

    def at(self, mm: ArrayLike) -> NDArray[np.float64]:
        # In the fundus view of a right eye, nasal is on the viewer's right.
        signs = 1 if self.eye == Eye.RIGHT else -1, -1
        return np.asarray(self.box.middle + np.multiply(mm, signs) * self.box.width / 2 / HALF_MM)

    def paint(self, pixels: Pixels, *, knows_up: bool) -> None:
        """Fill the square with a map, and name its sides."""
        self.box.paste(to_image(pixels[::-1, :: 1 if self.eye == Eye.RIGHT else -1]))
        for x, letter in ((-2.75, "T"), (2.75, "N")):
            self.label((x, -2.75), letter, 6)
        if not knows_up:
            self.label((0, 2.75), "may be upside down", 6)

    def say(self, *lines: str) -> None:
        """Fill the square with the reason that it has no map."""
        self.box.fill((246, 247, 248), RULE)
        for k, line in enumerate(lines):
            down = self.box.height / 2 + 10 * (k - len(lines) / 2)
            self.box.inset(4, 0, 4).write(line, 7.5, CENTER, FAINT, down=down)

    def label(self, mm: ArrayLike, text: str, size: float, rank: Rank | None = None) -> None:
        x, y = self.at(mm).tolist()
        draw_value(Box(self.box.drawing, x, y, 0, 0), text, size, rank)

    def draw_circles(self) -> None:
        for radius in (0.5, 1.5, 3):
            self.box.drawing.line(self.at(arc(_CIRCLE, radius)), INK, 0.4)

    def draw_etdrs(self, means: Mapping[str, float | None]) -> None:
        self.draw_circles()
        size = self.box.width / 21
        for side, degrees in zones.QUADRANTS.items():
            self.box.drawing.line(self.at([arc(degrees + 45, r) for r in (0.5, 3)]), INK, 0.4)
            for ring, radius in (("inner", 1.02), ("outer", 2.2)):
                self.label(arc(degrees, radius), number(means[f"{ring}_{side}"], 0), size)
        self.label((0, 0), number(means["center"], 0), size)

    def draw_annulus(self, color: Color) -> None:
        for half_axes in zones.ANNULUS_MM:
            self.box.drawing.line(self.at(arc(_CIRCLE, *half_axes)), color, 0.5)
        for degrees in zones.SEXTANTS.values():
            spoke = [arc(degrees + 30, *half_axes) for half_axes in zones.ANNULUS_MM]
            self.box.drawing.line(self.at(spoke), color, 0.5)

    def draw_sectors(self, means: Mapping[str, float | None], ranks: Mapping[str, Rank]) -> None:
        self.draw_annulus(WHITE)
        for side, degrees in zones.SEXTANTS.items():
            zone, size = f"annulus_{side}", min(10, self.box.width / 15)
            self.label(arc(degrees, 1.6, 1.35), number(means.get(zone), 0), size, ranks.get(zone))


def draw_value(box: Box, text: str, size: float, rank: Rank | None = None) -> None:
    """Write a value in the middle of a box, on a patch that has the colour of its rank."""
    style, (x, y) = BAND_STYLES[rank.band if rank else None], box.middle
    width = (text_width(text + style.sign, True) + 0.4) * size
    Box(box.drawing, x - width / 2, y - 0.58 * size, width, 1.16 * size).fill(style.fill)
    box.drawing.text(text + style.sign, x, y + 0.35 * size, size, CENTER, style.ink, bold=True)


def enlarged(values: NDArray[Any]) -> NDArray[np.float32]:
    """Resample a map to `SIDE` pixels."""
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def backdrop_pixels(pictures: Pictures) -> Pixels:
    """The fundus, pale enough for a map to stand out on it."""
    gray = np.full((SIDE, SIDE), 235, np.float32)
    if pictures.backdrop:
        black = 120 if pictures.backdrop.is_photograph else 160  # fluid darkens a projection too
        picture = enlarged(np.asarray(Image.open(BytesIO(pictures.backdrop.jpeg))))
        gray = black + picture * ((252 - black) / 255)
    return np.repeat(gray[..., None], 3, 2)


def mesh_map(
    points: NDArray[np.float64], triangles: NDArray[Any], values: NDArray[Any]
) -> NDArray[np.float32]:
    """Give each triangle of a mesh the median of its corners' values; NaN off the mesh."""
    draw = ImageDraw.Draw(picture := Image.new("F", (SIDE, SIDE), np.nan))
    corners = ((points / HALF_MM + 1) * SIDE / 2)[triangles].reshape(-1, 6)
    for each, value in zip(corners.tolist(), np.median(values[triangles], 1).tolist(), strict=True):
        draw.polygon(each, value)
    return np.asarray(picture)
