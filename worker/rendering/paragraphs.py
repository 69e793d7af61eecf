"""Running text, broken into lines by the width of its words."""

import re
from collections.abc import Iterable
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from worker.rendering.layout import INK, Box

_LEADING, _AFTER = 1.24, 0.06


class Paragraphs:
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
                inches = _ems(word, weight) * size / 72
                if (used := used + inches) > width:
                    self._lines.append(word)
                    used = inches
                else:
                    self._lines[-1] += f" {word}"
        self.height = len(self._lines) * size * _LEADING / 72 + _AFTER * bool(self._lines)

    def draw(self, box: Box) -> None:
        for k, line in enumerate(self._lines):
            down = k * self._size * _LEADING / 72
            box.write(line, self._size, down=down, weight=self._weight, color=self._color)


@lru_cache(2000)
def _ems(word: str, weight: str) -> float:
    """Its width, with a space."""
    font = FontProperties(size=1, weight=weight)
    return text_to_path.get_text_width_height_descent(f"{word} ", font, ismath=False)[0]
