"""The image data behind one eye's report, stored for the console and the fellow eye."""

from dataclasses import dataclass, fields
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, IPL_INL, RNFL_GCL, SURFACES, Fluid
from ai.measure import zones
from ai.measure.maps import ThinningMap
from ai.measure.retina import Retina
from dicom_io.reading.scan import SourceScan
from worker.rendering.overlay import retina_rows, to_grayscale

FORMAT = 1  # version of the stored .npz file


@dataclass(frozen=True)
class Pictures:
    """One eye's thickness maps, selected B-scans and thinning map.

    The maps span 6 mm centered on the fovea, with x increasing nasally. The B-scans are cropped to
    the retina, and their columns run in the same direction.
    """

    total_um: NDArray[np.float16]
    gcipl_um: NDArray[np.float16]
    knows_up: bool  # whether superior and inferior are known
    angle_deg: float
    pixel_mm: NDArray[np.float64]  # axial, lateral
    # One entry for the foveal B-scan, and one for the B-scan with the most fluid if it differs:
    frames: NDArray[np.intp]  # frame numbers in the source, from 1
    offsets_mm: NDArray[np.float64]  # from the fovea
    bscans: NDArray[np.uint8]
    surfaces: NDArray[np.float32]  # NaN where unreadable
    fluid: NDArray[np.uint8]
    thinning: ThinningMap | None

    @classmethod
    def of(
        cls,
        scan: SourceScan,
        retina: Retina,
        labels: NDArray[np.uint8],
        thinning: ThinningMap | None,
        *,
        is_wet: bool,
    ) -> "Pictures":
        """Sample the maps, and select the B-scans through the fovea and with the most fluid."""
        raster, seg, frame = scan.volume.raster, retina.segmentation, retina.frame
        # In a wet eye, choose the second B-scan by IRF and SRF alone, so that drusen cannot win.
        kinds = [not is_wet or kind != Fluid.PED for kind in Fluid]
        amounts = (seg.fluid_rows[kinds] * retina.readable.fluid).sum((0, 2))
        kept = np.setdiff1d(np.arange(len(amounts)), seg.excluded)
        amounts[list(seg.excluded)] = 0
        fovea = int(kept[abs(kept - round(frame.bscan)).argmin()])
        shown = list(dict.fromkeys([fovea, int(np.argmax(amounts)) if np.any(amounts) else fovea]))
        readable = retina.readable.layers[shown, None].repeat(len(SURFACES), 1)
        readable[:, [ILM, BM]] = retina.readable.total[shown, None]
        surfaces = np.where(readable, seg.surfaces[shown], np.float32("nan"))
        fluid = seg.fluid[shown] * retina.readable.fluid[shown, None]
        rows = retina_rows(labels[shown], raster.axial_mm, surfaces)
        total_um, gcipl_um = (
            frame.sample(retina.thickness(*span), zones.X, zones.Y).astype(np.float16)
            for span in ((ILM, BM), (RNFL_GCL, IPL_INL))
        )
        return cls(
            total_um,
            gcipl_um,
            raster.knows_up,
            raster.angle_deg,
            np.array([raster.axial_mm, raster.lateral_mm]),
            scan.placement.order[shown] + 1,
            (np.array(shown) - frame.bscan) * raster.between_mm,
            to_grayscale(scan.volume.bscans[shown, rows]),
            surfaces - np.float32(rows.start),
            fluid[:, rows],
            thinning,
        )

    def to_npz(self) -> bytes:
        """Serialize to the bytes of a compressed .npz file."""
        arrays: dict[str, Any] = {"format": FORMAT, **vars(self)}
        if thinning := arrays.pop("thinning"):
            arrays |= {f"thinning_{name}": value for name, value in vars(thinning).items()}
        np.savez_compressed(buffer := BytesIO(), **arrays)
        return buffer.getvalue()

    @classmethod
    def load_npz(cls, source: Path | bytes) -> "Pictures":
        """Load from an .npz file, given as a path or as bytes."""
        with np.load(BytesIO(source) if isinstance(source, bytes) else source) as arrays:
            values = {each.name: arrays[each.name][()] for each in fields(cls)[:-1]}
            names = [f"thinning_{each.name}" for each in fields(ThinningMap)]
            thinning = (
                ThinningMap(*(arrays[name] for name in names)) if names[0] in arrays else None
            )
        return cls(**values, thinning=thinning)
