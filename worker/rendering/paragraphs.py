"""Wrap text into lines for the report, by the measured width of each word."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from worker.rendering.fonts import families_for
from worker.rendering.layout import INK, Box

_LEADING, _SPACE_AFTER = 1.24, 0.06
_MAX_WORD, _UNPRINTABLE = 40, "(see the SR)"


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
            for word in _words(re.sub(r" um\b", "\N{NO-BREAK SPACE}µm", text)):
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
            style: dict[str, Any] = {
                "weight": self._weight,
                "color": self._color,
                "family": families_for(line),
            }
            box.write(line, self._size, down=down, **style)


def _words(text: str) -> list[str]:
    """Split a text, which a reviewer may have typed, into words that fit a line and have a font."""
    words = re.findall(f"[^ ]{{1,{_MAX_WORD}}}", text)
    return [each if families_for(each) else _UNPRINTABLE for each in words]


@lru_cache(2000)
def _width_ems(word: str, weight: str) -> float:
    """Return the width of a word and one trailing space, in ems."""
    font = FontProperties(family=families_for(word), size=1, weight=weight)
    return text_to_path.get_text_width_height_descent(f"{word} ", font, ismath=False)[0]
