"""The OCT volume and its geometry, in the one orientation that every scan is converted to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from ai.core.anatomy import Eye
from ai.core.codes import Reason, ReasonCode
from ai.core.ring import Circle

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A cube must hold the inner ETDRS ring, and sample it finely enough to find the fovea.
MIN_CUBE_MM = 2.9
MAX_BSCAN_STEP_MM = 0.3


@dataclass(frozen=True)
class Raster:
    """The spacing and orientation of parallel, evenly spaced B-scans on the retina.

    En face, x is nasal and y is superior, in either eye. Columns advance at `angle_deg` from x
    towards y, and B-scans a quarter turn further on. So at angle 0, column 0 is temporal and
    B-scan 0 is inferior. Row 0 is in the vitreous.
    """

    between_mm: float
    axial_mm: float
    lateral_mm: float
    angle_deg: float = 0.0
    knows_up: bool = True  # False if superior and inferior may be swapped

    def __post_init__(self) -> None:
        if not all(mm > 0 for mm in (self.between_mm, self.axial_mm, self.lateral_mm)):
            raise ValueError("A raster's spacing must be positive.")

    @classmethod
    def of_circle(cls, circle: Circle, axial_mm: float, columns: int) -> Raster:
        """Describe a ring scan. With no adjacent B-scans, the diameter stands for their step."""
        is_placed = circle.start_deg is not None
        return cls(circle.diameter_mm, axial_mm, circle.lateral_mm(columns), knows_up=is_placed)

    @property
    def voxel_nl(self) -> float:
        """The volume of one voxel, in nanolitres."""
        return self.between_mm * self.axial_mm * self.lateral_mm * 1000


class GeometrySignature(BaseModel, frozen=True):
    """The parts of a scan's geometry that can depend on the other objects in its study.

    It is stored with each result. The result is outdated once an object that arrives later changes
    the signature.
    """

    error: ReasonCode | None = None  # why the scan cannot be read; the other fields are then None
    eye: Eye | None = None
    between_mm: float | None = None
    angle_deg: int | None = None
    knows_up: bool | None = None
    mirrored: bool | None = None
    first_frame: int | None = None  # the source frame of B-scan 0
    circles: tuple[Circle, ...] = ()

    def __str__(self) -> str:
        return self.error or (
            f"{self.eye}, {self.between_mm:.4f} mm, {self.angle_deg} degrees, up {self.knows_up}, "
            f"mirrored {self.mirrored}, first {self.first_frame}"
        )


@dataclass(frozen=True)
class Volume:
    """A stack of B-scans, oriented as `Raster` describes, with its eye and manufacturer.

    A ring scan has `circles`, and keeps the source's frames and columns. Its raster then gives only
    the spacing within the first circle.
    """

    bscans: NDArray[Any]  # (B-scans, rows, columns); brighter is more reflective
    raster: Raster
    eye: Eye
    manufacturer: str
    lossy: bool = False
    age: float | None = None  # in years, at the scan
    circles: tuple[Circle, ...] = ()  # the one that is ranked and compared comes first

    def __post_init__(self) -> None:
        if self.bscans.ndim != 3:
            raise ValueError("A volume must have three axes.")

    def why_not_a_cube(self) -> Reason | None:
        """Why the scan is too small or too sparse to be a macular cube; None if it is one."""
        count, _, columns = self.bscans.shape
        width, height = columns * self.raster.lateral_mm, count * self.raster.between_mm
        if min(width, height) < MIN_CUBE_MM:
            return Reason(
                ReasonCode.CUBE_TOO_SMALL,
                f"The scan covers {width:.1f} x {height:.1f} mm, and a macular cube must cover "
                "3 x 3 mm or more.",
            )
        if self.raster.between_mm > MAX_BSCAN_STEP_MM:
            return Reason(
                ReasonCode.CUBE_TOO_SPARSE,
                f"The B-scans are {self.raster.between_mm:.2f} mm apart, and those of a macular "
                f"cube must be at most {MAX_BSCAN_STEP_MM} mm apart.",
            )
        return None
