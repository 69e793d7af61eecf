"""Position text and plots on an A4 page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

A4_INCHES = (8.27, 11.69)
INK, FAINT = "#1a1a1a", "#555555"


@dataclass(frozen=True)
class Box:
    """A rectangle on the page, in inches from the page's top left corner."""

    page: Figure
    left: float
    top: float
    width: float
    height: float

    def columns(self, count: int, gap: float = 0) -> list["Box"]:
        width = (self.width - gap * (count - 1)) / count
        return [
            replace(self, left=self.left + k * (width + gap), width=width) for k in range(count)
        ]

    def rows(self, heights: Sequence[float]) -> list["Box"]:
        return [
            replace(self, top=self.top + sum(heights[:k]), height=h) for k, h in enumerate(heights)
        ]

    def inset(self, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0) -> "Box":
        width, height = self.width - left - right, self.height - top - bottom
        return Box(self.page, self.left + left, self.top + top, width, height)

    def axes(self) -> Axes:
        """Add matplotlib axes that fill the box."""
        (page_w, page_h), bottom = A4_INCHES, self.top + self.height
        return self.page.add_axes(
            (self.left / page_w, 1 - bottom / page_h, self.width / page_w, self.height / page_h)
        )

    def write(
        self, text: str, size: float, *, down: float = 0, ha: str = "left", **style: Any
    ) -> Text:
        """Write a line `down` inches below the box's top. A dollar sign is not parsed as math."""
        style.setdefault("color", INK)
        x = self.left + self.width * {"left": 0, "center": 0.5, "right": 1}[ha]
        return self.page.text(
            x / A4_INCHES[0], 1 - (self.top + down + size / 72) / A4_INCHES[1], text,
            fontsize=size, ha=ha, parse_math=False, **style,
        )  # fmt: skip

    def rule(self) -> None:
        """Draw a horizontal line along the box's top edge."""
        ends = [self.left / A4_INCHES[0], (self.left + self.width) / A4_INCHES[0]]
        self.page.add_artist(
            Line2D(ends, [1 - self.top / A4_INCHES[1]] * 2, color="0.6", linewidth=0.6)
        )
