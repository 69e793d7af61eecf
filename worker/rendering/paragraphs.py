"""Wrap text into lines for the report, by the measured width of each word."""

import re
from collections.abc import Iterable
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from worker.rendering.layout import INK, Box

_LEADING, _SPACE_AFTER = 1.24, 0.06


class Paragraphs:
    """Texts wrapped to `width` inches, each starting a new line. `height` is the inches needed."""

    def __init__(
        self,
        texts: Iterable[str],
        width: float,
        size: float,
        weight: str = "normal",
        color: str = INK,
    ) -> None:
        self._size, self._weight, self._color = size, weight, color
        self._lines: list[str] = []
        for text in texts:
            used = width
            for word in re.sub(r" um\b", "\N{NO-BREAK SPACE}µm", text).split(" "):
                inches = _width_ems(word, weight) * size / 72
                if (used := used + inches) > width:
                    self._lines.append(word)
                    used = inches
                else:
                    self._lines[-1] += f" {word}"
        self.height = len(self._lines) * size * _LEADING / 72 + _SPACE_AFTER * bool(self._lines)

    def draw(self, box: Box) -> None:
        for k, line in enumerate(self._lines):
            down = k * self._size * _LEADING / 72
            box.write(line, self._size, down=down, weight=self._weight, color=self._color)


@lru_cache(2000)
def _width_ems(word: str, weight: str) -> float:
    """Return the width of a word and one trailing space, in ems."""
    font = FontProperties(size=1, weight=weight)
    return text_to_path.get_text_width_height_descent(f"{word} ", font, ismath=False)[0]
