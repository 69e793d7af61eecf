"""The model's segmentation of a cube as an .npz file, which a reviewer's edits are applied to."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ai.core.anatomy import Eye
from ai.core.codes import QualityCode, QualityProblem
from ai.core.npz import read_npz, write_npz
from ai.core.ring import Circle
from ai.core.volume import Raster
from ai.quality.cube import SegmentedCube
from ai.segmentation.fixed_point import STEPS_PER_DB, STEPS_PER_ROW, pack, unpack
from ai.segmentation.result import Doubt, Readable, Segmentation

FORMAT = 2  # version of the stored .npz file; in 1, the surfaces and the signal are never packed


class CubeOrigin(BaseModel, frozen=True):
    """How a cube was read from its source, and which segmenter labelled it."""

    segmenter_sha256: str
    raster: Raster
    eye: Eye
    order: list[int]  # the source frame of each B-scan, from 0
    mirrored: bool
    circles: tuple[Circle, ...] = ()


@dataclass(frozen=True)
class StoredCube:
    """A segmented cube, exact in all that its measurements depend on."""

    cube: SegmentedCube
    origin: CubeOrigin

    def to_npz(self) -> bytes:
        seg, weak = self.cube.segmentation, self.cube.weak_signal
        arrays = {
            "format": FORMAT,
            "origin": self.origin.model_dump_json(),
            "weak_signal": weak.text if weak else "",
            "rows": seg.rows,
            "surfaces": pack(seg.surfaces, STEPS_PER_ROW),
            "fluid_runs": fluid_runs(seg),
            "confidence": _to_bytes(seg.confidence * 255),
            "intact": seg.intact,
            "signal_db": pack(seg.signal_db, STEPS_PER_DB),
        } | {f"readable_{name}": mask for name, mask in asdict(self.cube.readable).items()}
        if seg.doubt:
            arrays["extent_confidence"] = _to_bytes(seg.doubt.extent_confidence * 255)
            arrays["doubt_um"] = _to_bytes(seg.doubt.surfaces_um)
            arrays["possible_fluid_um"] = seg.doubt.possible_fluid_um
        return write_npz(arrays)

    @classmethod
    def load_npz(cls, source: Path | bytes) -> "StoredCube":
        stored = read_npz(source)
        origin = CubeOrigin.model_validate_json(str(stored["origin"]))
        count, columns = stored["intact"].shape
        fluid = np.zeros((count, int(stored["rows"]), columns), np.uint8)
        for n, row, start, length, label in stored["fluid_runs"].tolist():
            fluid[n, row, start : start + length] = label
        doubt, full = None, np.float32(255)
        if "doubt_um" in stored:
            extent, um = stored["extent_confidence"] / full, stored["doubt_um"].astype(np.float32)
            doubt = Doubt(extent, um, stored["possible_fluid_um"])
        seg = Segmentation(
            unpack(stored["surfaces"], STEPS_PER_ROW).reshape(count, -1, columns),
            fluid,
            stored["confidence"] / full,
            stored["intact"],
            unpack(stored["signal_db"], STEPS_PER_DB).reshape(count, columns),
            doubt,
        )
        readable = Readable(*(stored[f"readable_{each}"] for each in ("total", "layers", "fluid")))
        text = str(stored["weak_signal"])
        weak = QualityProblem(QualityCode.WEAK_SIGNAL, text) if text else None
        cube = SegmentedCube(seg, readable, origin.raster, origin.eye, weak, origin.circles)
        return cls(cube, origin)


def fluid_runs(seg: Segmentation) -> NDArray[np.uint16]:
    """Run-length encode the fluid, as rows of (B-scan, row, first column, length, label)."""
    runs = [np.zeros((0, 5), int)]
    for n in np.flatnonzero(seg.fluid_rows.any((0, 2))):
        wet = np.flatnonzero(seg.fluid[n].any(1))
        padded = np.pad(seg.fluid[n, wet], ((0, 0), (1, 1)))
        rows, columns = np.nonzero(padded[:, 1:] != padded[:, :-1])
        labels = padded[rows, columns + 1]
        k = np.flatnonzero(labels)  # each row ends dry, so every run has a following edge
        found = np.full(len(k), n), wet[rows[k]], columns[k], columns[k + 1] - columns[k], labels[k]
        runs.append(np.column_stack(found))
    return np.concatenate(runs).astype(np.uint16)


def _to_bytes(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Round a value that is only shown, and never measured."""
    return np.asarray(np.nan_to_num(values).clip(0, 255).round(), np.uint8)
