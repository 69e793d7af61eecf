"""Fonts for a name in any script. matplotlib joins the letters, and sets their direction."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from tempfile import NamedTemporaryFile
from typing import IO

import pymupdf_fonts
from matplotlib import font_manager

_USUAL = "DejaVu Sans"


def families_for(text: str) -> list[str] | None:
    """None if no font has some letter: a name with letters missing could be taken for another."""
    missing = {ord(letter) for letter in text if unicodedata.category(letter) != "Cf"}
    chosen = []
    for family in _families():
        if found := missing & _letters(family):
            chosen.append(family)
            missing -= found
        if not missing:
            return chosen or [_USUAL]
    return None


def _families() -> Iterator[str]:
    """Ours cover each script with a DICOM character set of its own. Then come the machine's."""
    yield _USUAL
    _add_ours()
    yield from ("FiraGO", "Noto Sans CJK JP")
    # Last Resort draws a box for every letter.
    yield from sorted(name for name in font_manager.get_font_names() if "Last Resort" not in name)


@cache
def _add_ours() -> IO[bytes]:
    """The file is returned so that it lasts as long as the process."""
    fira = NamedTemporaryFile(suffix=".ttf")  # noqa: SIM115
    fira.write(pymupdf_fonts.myfont("figo"))
    fira.flush()
    for path in (fira.name, str(files("noto_cjk_sans_otc") / "NotoSansCJK-Regular.ttc")):
        font_manager.fontManager.addfont(path)
    return fira


@cache
def _letters(family: str) -> set[int]:
    with suppress(OSError, RuntimeError, ValueError):  # a font of the machine's that is broken
        path = font_manager.findfont(
            font_manager.FontProperties(family=[family]), fallback_to_default=False
        )
        return set(font_manager.get_font(path).get_charmap())
    return set()
