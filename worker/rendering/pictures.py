"""The image data behind a cube's report, stored for the console and for other scans' reports."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ai.comparison.same_eye import VesselPattern
from ai.core.anatomy import BM, ILM, IPL_INL, RNFL_GCL
from ai.core.norms import DeviationMap
from ai.core.npz import read_npz, write_npz
from ai.measure.maps import ThinningMap
from ai.measure.retina import Retina
from dicom_io.reading.scan import SourceScan
from dicom_io.reading.study import Study
from worker.rendering.backdrop import Backdrop, grid_mm, make_backdrop
from worker.rendering.kept_bscans import KeptBscan, keep_bscans

FORMAT = 2  # version of the stored .npz file
_MAP_SIDE = 150
Mesh = TypeVar("Mesh", ThinningMap, DeviationMap)


@dataclass(frozen=True)
class Pictures:
    """One eye's maps and B-scans.

    The maps span 6 mm centered on the fovea, with columns running nasally and rows superiorly.
    They are NaN where nothing was measured. Format 1 lacks the fields that have a default.
    """

    total_um: NDArray[np.float16]
    gcipl_um: NDArray[np.float16]
    knows_up: bool  # whether superior and inferior are known
    angle_deg: float
    bscans: list[KeptBscan]
    shown: int  # the first B-scan is through the fovea, and a second shown one has the most fluid
    thinning: ThinningMap | None
    fluid_um: NDArray[np.float16] | None = None  # the height of each fluid
    backdrop: Backdrop | None = None
    pattern: VesselPattern | None = None  # about the same center as the maps
    deviation: DeviationMap | None = None

    @classmethod
    def of(
        cls,
        scan: SourceScan,
        retina: Retina,
        thinning: ThinningMap | None,
        *,
        is_wet: bool,
        pattern: VesselPattern | None = None,
        study: Study = (),
        deviation: DeviationMap | None = None,
    ) -> "Pictures":
        """Sample the maps and keep the B-scans. `study` may hold the fundus photograph."""
        raster, (x, y) = scan.volume.raster, grid_mm(_MAP_SIDE)
        fluid_um = retina.segmentation.fluid_rows * (1000 * raster.axial_mm)
        maps = [retina.thickness(ILM, BM), retina.thickness(RNFL_GCL, IPL_INL)]
        maps += list(np.where(retina.readable.fluid, fluid_um, np.nan))
        # Whole micrometres compress to a third of the size.
        sampled = np.array([retina.frame.sample(each, x, y).round() for each in maps], np.float16)
        return cls(
            sampled[0],
            sampled[1],
            raster.knows_up,
            raster.angle_deg,
            *keep_bscans(scan, retina, is_wet=is_wet),
            thinning,
            sampled[2:],
            make_backdrop(scan, retina, study),
            pattern,
            deviation,
        )

    def to_npz(self) -> bytes:
        """Serialize to the bytes of a compressed .npz file."""
        named = ("total_um", "gcipl_um", "knows_up", "angle_deg", "shown", "fluid_um")
        arrays: dict[str, Any] = {name: getattr(self, name) for name in named}
        for name in ("thinning", "deviation"):
            if mesh := getattr(self, name):
                arrays |= {f"{name}_{key}": value for key, value in vars(mesh).items()}
        if self.backdrop:
            arrays["backdrop"] = self.backdrop.jpeg
            arrays["is_photograph"] = self.backdrop.is_photograph
        arrays["pattern"] = self.pattern.to_bytes() if self.pattern else None
        kept = self.bscans
        arrays |= {
            "places": [(e.frame, e.offset_mm, e.start_mm, *e.size_mm) for e in kept],
            "lengths": [(len(e.gray), len(e.fluid), e.levels.shape[1]) for e in kept],
            "grays": b"".join(e.gray for e in kept),
            "fluids": b"".join(e.fluid for e in kept),
            "levels": np.hstack([e.levels for e in kept]),
        }
        return write_npz({"format": FORMAT} | arrays)

    @classmethod
    def load_npz(cls, source: Path | bytes) -> "Pictures":
        """Load either format from an .npz file, given as a path or as bytes."""
        stored = read_npz(source)
        bscans = _load_bscans(stored) if "places" in stored else _convert_format_1(stored)
        backdrop, pattern = stored.get("backdrop"), stored.get("pattern")
        return cls(
            stored["total_um"],
            stored["gcipl_um"],
            bool(stored["knows_up"]),
            float(stored["angle_deg"]),
            bscans,
            int(stored.get("shown", len(bscans))),
            _load_mesh(stored, "thinning", ThinningMap),
            stored.get("fluid_um"),
            None if backdrop is None else Backdrop(bytes(backdrop), bool(stored["is_photograph"])),
            None if pattern is None else VesselPattern.from_bytes(bytes(pattern)),
            _load_mesh(stored, "deviation", DeviationMap),
        )


def _load_mesh(stored: dict[str, Any], name: str, kind: type[Mesh]) -> Mesh | None:
    keys = [f"{name}_{each.name}" for each in fields(kind)]
    return kind(*(stored[key] for key in keys)) if keys[0] in stored else None


def _load_bscans(stored: dict[str, Any]) -> list[KeptBscan]:
    grays, fluids, levels = (
        np.split(stored[name], ends[:-1], axis=-1)
        for name, ends in zip(
            ("grays", "fluids", "levels"), stored["lengths"].cumsum(0).T, strict=True
        )
    )
    return [
        KeptBscan(int(frame), offset, start, (width, depth), bytes(gray), bytes(fluid), traced)
        for (frame, offset, start, width, depth), gray, fluid, traced in zip(
            stored["places"].tolist(), grays, fluids, levels, strict=True
        )
    ]


def _convert_format_1(stored: dict[str, Any]) -> list[KeptBscan]:
    """Convert format 1's one or two B-scans. It lacks the fovea's column, so they are centered."""
    axial_mm, lateral_mm = stored["pixel_mm"].tolist()
    start_mm = -stored["bscans"].shape[2] * lateral_mm / 2
    names = "frames", "offsets_mm", "bscans", "surfaces", "fluid"
    return [
        KeptBscan.of((int(frame), float(offset_mm), start_mm), (axial_mm, lateral_mm), *arrays)
        for frame, offset_mm, *arrays in zip(*map(stored.get, names), strict=True)
    ]
