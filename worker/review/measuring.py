"""Measure a result with a reviewer's edits, and give its positions in the source's coordinates."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import ndimage

from ai.analyses.measuring import measure
from ai.analyses.mending import first_crossing, mend
from ai.analyses.stored_cube import StoredCube, fluid_runs
from ai.core.anatomy import BM, ILM, SURFACES, Eye
from ai.core.codes import QualityCode, QualityProblem
from ai.core.edits import (
    ACCEPTABLE,
    Edits,
    InvalidEditsError,
    Point,
    SurfacePatch,
    reordered_point,
)
from ai.core.findings import ByZone, Findings
from ai.measure.maps import FovealFrame
from ai.quality.scan_checks import disc_region
from dicom_io.reading.stack import Placement
from worker.db.engine import Database
from worker.db.tables import Result
from worker.pipeline.reviewing import to_canonical
from worker.results.reviews import cube_path

_PLACES, _PLACE_MM, _APART_MM, _MACULA_MM = 10, 0.25, 0.75, 2.8
_UNREAD_UM = 20  # added to the doubt of an A-scan that is not measured

_load_cube = lru_cache(4)(StoredCube.load_npz)  # a result's file never changes


class Problem(BaseModel):
    code: QualityCode
    text: str
    can_accept: bool
    accepted: bool


class Numbers(BaseModel):
    """What a result would report with some edits."""

    passed: bool
    problems: list[Problem]
    center: Point | None
    most_fluid: Point | None
    thickness_um: ByZone | None
    fluid_nl: dict[str, float | None] | None
    cautions: list[str]
    changes: list[str]


class Layout(BaseModel):
    """A cube's size and spacing, and how its frames and columns lie on the retina."""

    frames: int
    rows: int
    columns: int
    axial_mm: float
    lateral_mm: float
    between_mm: float
    order: list[int]  # the frame numbers, from inferior to superior at an angle of 0
    mirrored: bool
    angle_deg: float
    knows_up: bool
    eye: Eye


@dataclass(frozen=True)
class ResultUnderReview:
    """A result, with its segmentation if that is stored. Without one it can only be signed."""

    result: Result
    stored: StoredCube | None

    @classmethod
    def load(cls, database: Database, root: Path, result: Result) -> "ResultUnderReview":
        path = cube_path(database, root, result)
        return cls(result, _load_cube(path) if path else None)

    @property
    def grid_center(self) -> tuple[float, float] | None:
        """The centre that was carried from another visit, if any."""
        found = (self.result.particulars or {}).get("grid_center")
        return (found[0], found[1]) if found else None

    def measure(self, edits: Edits, *, is_new: bool) -> tuple[Findings, Numbers]:
        """Measure with the edits. Raise InvalidEditsError if they are new, and do not fit."""
        center, most_fluid, accepted = None, None, []
        if self.stored:
            canonical = self._checked(edits) if is_new else self._canonical(edits)
            measured = measure(self.stored.cube, self.grid_center, canonical)
            findings, accepted = measured.findings, measured.accepted
            center = measured.frame and self._to_source(*measured.frame.center)
            seg = (measured.retina or self.stored.cube).segmentation
            if (depth := seg.fluid_rows.sum(0)).any():
                bscan = depth.sum(1).argmax()
                most_fluid = self._to_source(bscan, depth[bscan].argmax())
        else:
            findings = Findings.model_validate(self.result.findings)
        failed = map(QualityProblem, findings.quality.codes, findings.quality.problems)
        problems = [
            Problem(
                code=code,
                text=text,
                can_accept=bool(self.stored) and code in ACCEPTABLE,
                accepted=code in edits.accepted,
            )
            for code, text in (*accepted, *failed)
        ]
        return findings, Numbers(
            passed=findings.quality.passed,
            problems=problems,
            center=center,
            most_fluid=most_fluid,
            thickness_um=findings.thickness_um,
            fluid_nl=findings.fluid_nl,
            cautions=findings.cautions,
            changes=edits.describe(),
        )

    def fitted(self, edits: Edits) -> Edits:
        """Return stored edits with the surfaces that they push aside, if another model's cross."""
        canonical = self._canonical(edits)
        if not first_crossing(self._cube.cube.segmentation, canonical):
            return edits
        rows = self._placement.to_source(
            mend(
                self._cube.cube, canonical.model_copy(update={"excluded": []})
            ).segmentation.surfaces
        )
        patches = [
            SurfacePatch(frame=n + 1, surface=k, start=0, rows=rows[n, k].tolist())
            for n, k in np.argwhere((rows != self.surfaces()).any(2)).tolist()
        ]
        return edits.model_copy(update={"surfaces": patches})

    def layout(self) -> Layout:
        origin, (frames, rows, columns) = self._cube.origin, self._shape
        return Layout(
            frames=frames,
            rows=rows,
            columns=columns,
            **vars(origin.raster),
            order=[each + 1 for each in origin.order],
            mirrored=origin.mirrored,
            eye=origin.eye,
        )

    def least_sure(self) -> list[Point]:
        """List separate places in the macula where the model is least sure, worst first."""
        cube = self._cube.cube
        seg, raster, shape = cube.segmentation, cube.raster, cube.readable.total.shape
        doubt = (1 - seg.confidence) * _UNREAD_UM + ~cube.readable.total * _UNREAD_UM
        if seg.doubt:  # the borders count twice, since every total depends on them
            doubt += seg.doubt.surfaces_um.max(1) + seg.doubt.surfaces_um[:, [ILM, BM]].max(1)
        doubt = ndimage.uniform_filter1d(doubt, max(1, round(_PLACE_MM / raster.lateral_mm)))
        # Doubt counts for less further out, where an A-scan is a small part of its zone.
        doubt *= (1 - cube.likely_fovea.distance(shape) / _MACULA_MM).clip(0) ** 0.5
        places: list[Point] = []
        while len(places) < _PLACES and doubt.max() > 0:
            bscan, column = divmod(int(doubt.argmax()), shape[1])
            places.append(self._to_source(bscan, column))
            doubt[FovealFrame(raster, bscan, column).distance(shape) < _APART_MM] = 0
        return places

    def surfaces(self) -> NDArray[np.float32]:
        """The model's rows, as (frames, surfaces, columns)."""
        return self._placement.to_source(self._cube.cube.segmentation.surfaces)

    def readable(self) -> NDArray[np.uint8]:
        """Bits for each (frame, column): 1 for total thickness, 2 for layers and 4 for fluid."""
        cube, carried = self._cube.cube, self.grid_center
        frame = FovealFrame(cube.raster, *carried) if carried else cube.likely_fovea
        masks = cube.readable.without(disc_region(frame, cube.readable.total.shape))
        bits = np.packbits([masks.total, masks.layers, masks.fluid], 0, bitorder="little")[0]
        return self._placement.to_source(bits)

    def fluid(self) -> NDArray[np.uint16]:
        """The model's fluid, as rows of (frame, row, first column, length, label)."""
        runs = fluid_runs(self._cube.cube.segmentation)
        runs[:, 0] = self._placement.order[runs[:, 0]] + 1
        if self._placement.mirrored:
            runs[:, 2] = self._shape[2] - runs[:, 2] - runs[:, 3]
        return runs

    @property
    def _cube(self) -> StoredCube:
        assert self.stored is not None
        return self.stored

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._cube.cube.segmentation.fluid.shape

    @property
    def _placement(self) -> Placement:
        return Placement(np.array(self._cube.origin.order), self._cube.origin.mirrored)

    def _canonical(self, edits: Edits) -> Edits:
        return to_canonical(edits, self._cube.origin, self._shape[2])

    def _checked(self, edits: Edits) -> Edits:
        """Return the edits in the canonical volume's coordinates, if they are valid."""
        edits.check_within(*self._shape)
        canonical = self._canonical(edits)
        if crossing := first_crossing(self._cube.cube.segmentation, canonical):
            bscan, upper, column = crossing
            at = self._to_source(bscan, column)
            raise InvalidEditsError(
                f"In frame {at.frame:.0f}, column {at.column:.0f}, the {SURFACES[upper]} would lie "
                f"below the {SURFACES[upper + 1]}: move both, since surfaces cannot cross."
            )
        return canonical

    def _to_source(self, bscan: float, column: float) -> Point:
        origin, point = self._cube.origin, Point(frame=float(bscan) + 1, column=float(column))
        return reordered_point(point, origin.order, self._shape[2] if origin.mirrored else None)
