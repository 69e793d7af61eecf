"""Whose eye it is, and when and on what it was scanned."""

import re
from typing import Any

from pydicom import Dataset

from dicom_io.reading.acquisition import time_taken
from dicom_io.reading.header import as_date, text
from dicom_io.reading.names import spelled
from worker.rendering.fonts import families_for
from worker.rendering.layout import FAINT, Box

HEIGHT = 0.78
_ELSEWHERE = "(see the DICOM header)"
_LONGEST = 128  # twice what the standard allows


def draw_heading(box: Box, header: Dataset, title: str) -> None:
    top, name, details = box.rows([0.29, 0.26, 0.2])
    top.write(title, 15, weight="bold")
    device = " ".join(text(header, key) for key in ("Manufacturer", "ManufacturerModelName"))
    _fit(top.inset(left=4.7, top=0.06), [device], 8.5, ha="right", color=FAINT)
    _fit(name, spelled(text(header, "PatientName")) or ["No name given"], 12)
    born, taken = as_date(text(header, "PatientBirthDate")), time_taken(header)
    days = {"Born": born, "Scanned": taken and taken.date()}
    details.write(
        "     ".join(f"{k}: {day or 'not given'}" for k, day in days.items()), 9, ha="right"
    )
    _fit(details.inset(right=4.2), [f"ID: {text(header, 'PatientID') or 'not given'}"], 9)


def _fit(box: Box, forms: list[str], size: float, **style: Any) -> None:
    """Those that can be printed whole, as small as it takes. None is ever cut short."""
    forms = [re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", form) for form in forms]
    shown = "  /  ".join(f for f in forms if len(f) <= _LONGEST and families_for(f)) or _ELSEWHERE
    drawn = box.write(shown, size, family=families_for(shown), **style)
    inches = drawn.get_window_extent().width / box.page.dpi
    drawn.set_fontsize(size * box.width / max(inches, box.width))
