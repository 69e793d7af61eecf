"""The localizer: the fundus photograph to which a scan's Ophthalmic Frame Locations refer."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ai.core.anatomy import Eye
from dicom_io.reading.header import numbers, per_frame, stated_eyes, text

FRAME_LOCATION = "OphthalmicFrameLocationSequence"
_FRONTAL = "LF"  # the Patient Orientation of an eye as seen when facing the patient
_DIRECTIONS = {"L": (1, 0), "R": (-1, 0), "H": (0, 1), "F": (0, -1)}
_PIXEL_MM = (0.001, 0.1)


@dataclass(frozen=True)
class Localizer:
    """A localizer's scale, orientation and laterality.

    The defaults stand for a missing one: square pixels, and the eye as seen facing the patient.
    """

    pixel_mm: tuple[float, float] | None = None  # between rows, and between columns
    orientation: str | None = None  # Patient Orientation: the rows' direction, then the columns'
    eyes: frozenset[Eye] = frozenset()

    @classmethod
    def of(cls, header: Dataset) -> "Localizer":
        """Read a photograph's header, ignoring an implausible spacing or orientation."""
        mm = numbers(header, "PixelMeasuresSequence", "PixelSpacing", 2)
        usable = mm is not None and ((mm >= _PIXEL_MM[0]) & (mm <= _PIXEL_MM[1])).all()
        letters = "".join(each[:1] for each in text(header, "PatientOrientation").split("\\"))
        return cls(
            tuple(mm[0].tolist()) if mm is not None and usable else None,
            letters if re.fullmatch("[LR][HF]|[HF][LR]", letters) else None,
            frozenset(stated_eyes(header)),
        )

    @property
    def confirms_direction(self) -> bool:
        """Whether the header states the usual orientation, which is otherwise only assumed."""
        return self.orientation == _FRONTAL

    def en_face(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert (row, column) points to (patient's left, superior), in pixel widths."""
        along_row, down = (_DIRECTIONS[letter] for letter in self.orientation or _FRONTAL)
        aspect = self.pixel_mm[0] / self.pixel_mm[1] if self.pixel_mm else 1
        scaled = points * (aspect if abs(aspect - 1) > 0.005 else 1, 1)
        return np.asarray(scaled @ np.array([down, along_row]))


def localizer_uid(header: Dataset) -> str:
    """Return the SOP Instance UID of the localizer that a scan references, or "" if none."""
    for group in (FRAME_LOCATION, "ReferencedImageSequence"):
        if found := per_frame(header, group, "ReferencedSOPInstanceUID")[0]:
            return str(found)
    return ""
