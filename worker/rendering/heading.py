"""Draw the report's heading: title, device, and the patient's name, ID and dates."""

import re
from typing import Any

from pydicom import Dataset

from dicom_io.reading.acquisition import time_taken
from dicom_io.reading.header import as_date, text
from dicom_io.reading.names import format_name
from worker.rendering.fonts import families_for
from worker.rendering.layout import FAINT, Box

HEIGHT = 0.78
_UNPRINTABLE = "(see the DICOM header)"
_MAX_CHARS = 128  # twice DICOM's limit for a name or an ID


def draw_heading(box: Box, header: Dataset, title: str) -> None:
    top, name, details = box.rows([0.29, 0.26, 0.2])
    top.write(title, 15, weight="bold")
    device = " ".join(text(header, key) for key in ("Manufacturer", "ManufacturerModelName"))
    _write_fit(top.inset(left=4.7, top=0.06), [device], 8.5, ha="right", color=FAINT)
    _write_fit(name, format_name(text(header, "PatientName")) or ["No name given"], 12)
    born, taken = as_date(text(header, "PatientBirthDate")), time_taken(header)
    days = {"Born": born, "Scanned": taken and taken.date()}
    details.write(
        "     ".join(f"{k}: {day or 'not given'}" for k, day in days.items()), 9, ha="right"
    )
    _write_fit(details.inset(right=4.2), [f"ID: {text(header, 'PatientID') or 'not given'}"], 9)


def _write_fit(box: Box, texts: list[str], size: float, **style: Any) -> None:
    """Write `texts` on one line, shrinking the font to fit.

    A text that is too long or lacks a font is left out whole, and never truncated.
    """
    texts = [re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", each) for each in texts]
    printable = [each for each in texts if len(each) <= _MAX_CHARS and families_for(each)]
    shown = "  /  ".join(printable) or _UNPRINTABLE
    drawn = box.write(shown, size, family=families_for(shown), **style)
    inches = drawn.get_window_extent().width / box.page.dpi
    drawn.set_fontsize(size * box.width / max(inches, box.width))
