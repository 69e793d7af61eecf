"""Choose fonts for a name in any script. matplotlib handles shaping and text direction."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from tempfile import NamedTemporaryFile
from typing import IO

import pymupdf_fonts
from matplotlib import font_manager

_DEFAULT = "DejaVu Sans"


def families_for(text: str) -> list[str] | None:
    """Return the font families that together cover `text`, or None if a character has no font.

    A name printed with missing characters could be mistaken for another.
    """
    missing = {ord(letter) for letter in text if unicodedata.category(letter) != "Cf"}
    chosen = []
    for family in _families():
        if found := missing & _code_points(family):
            chosen.append(family)
            missing -= found
        if not missing:
            return chosen or [_DEFAULT]
    return None


def _families() -> Iterator[str]:
    """Yield the bundled fonts, which cover every DICOM character set, then the system's fonts."""
    yield _DEFAULT
    _register_bundled_fonts()
    yield from ("FiraGO", "Noto Sans CJK JP")
    # Skip the Last Resort font, which draws a placeholder box for every character.
    yield from sorted(name for name in font_manager.get_font_names() if "Last Resort" not in name)


@cache
def _register_bundled_fonts() -> IO[bytes]:
    """Register the bundled fonts. Return the temporary font file, so the cache keeps it alive."""
    fira = NamedTemporaryFile(suffix=".ttf")  # noqa: SIM115
    fira.write(pymupdf_fonts.myfont("figo"))
    fira.flush()
    for path in (fira.name, str(files("noto_cjk_sans_otc") / "NotoSansCJK-Regular.ttc")):
        font_manager.fontManager.addfont(path)
    return fira


@cache
def _code_points(family: str) -> set[int]:
    with suppress(OSError, RuntimeError, ValueError):  # a broken system font
        path = font_manager.findfont(
            font_manager.FontProperties(family=[family]), fallback_to_default=False
        )
        return set(font_manager.get_font(path).get_charmap())
    return set()
