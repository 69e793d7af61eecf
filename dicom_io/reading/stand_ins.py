"""Recognise the spacing that a converter writes when it does not know the true one.

The values are the defaults of OCT-Converter 0.7.0.
"""

import math
from dataclasses import dataclass

from pydicom import Dataset

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.header import text
from dicom_io.reading.lines import has_nominal_positions


@dataclass(frozen=True)
class _StandIn:
    make: str  # a word of the Manufacturer that the converter writes with these values
    between_mm: float
    lateral_mm: float | None  # None if the converter reads it from the file


_STAND_INS = (
    _StandIn("heidelberg", 0.05, 0.01),  # from .e2e; a user can replace either value
    _StandIn("zeiss", 0.004, 0.002),  # from .img
    _StandIn("optovue", 0.02, None),  # from .oct
)


def check_not_stand_in(header: Dataset, between_mm: float, lateral_mm: float) -> None:
    """Raise UnreadableError if a converted scan, without frame locations, has a stand-in spacing.

    One exact value is enough with the make that it is written for. Any other make needs both.
    """
    if text(header, "ImageType").startswith("ORIGINAL") or not has_nominal_positions(header):
        return
    for known in _STAND_INS:
        values = {
            f"{between_mm:g} mm between B-scans": (between_mm, known.between_mm),
            f"{lateral_mm:g} mm between A-scans": (lateral_mm, known.lateral_mm),
        }
        found = [name for name, (mm, its) in values.items() if its and _is_exactly(mm, its)]
        if len(found) >= (1 if known.make in text(header, "Manufacturer").casefold() else 2):
            raise UnreadableError(
                ReasonCode.STAND_IN_SPACING,
                f"The spacing of {' and '.join(found)} is the stand-in that a converter writes "
                "when it does not know the true one. Export the scan as DICOM from the device, or "
                "convert it again with its true spacing.",
            )


def _is_exactly(mm: float, stand_in_mm: float) -> bool:
    """Whether two values are equal in the six decimals to which devices write a spacing."""
    return math.isclose(mm, stand_in_mm, abs_tol=1e-7)
