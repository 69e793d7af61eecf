"""The B-scans that are stored with a result, for its own report and for the next visit's."""

import zlib
from dataclasses import dataclass
from io import BytesIO
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.core.anatomy import BM, ILM, IPL_INL, RNFL_GCL, Fluid
from ai.measure.retina import Retina
from dicom_io.reading.scan import SourceScan
from worker.rendering.bscan_pixels import gray_window, to_gray
from worker.rendering.overlay import rows_about

TRACED = [ILM, RNFL_GCL, IPL_INL, BM]
# The next visit may have its fluid anywhere, so B-scans are kept at these steps, up to these
# distances from the fovea.
_STEPS_MM = {0.115: 1.0, 0.25: 2.5}
_COARSE, _FINE = (384, 40), (768, 80)  # columns, and JPEG quality
_LEVELS_PER_ROW, _UNREADABLE = 2, -1


@dataclass(frozen=True)
class KeptBscan:
    """One B-scan, cropped to the retina. Its columns run as those of the canonical volume."""

    frame: int  # in the source, from 1
    offset_mm: float  # of its line from the fovea
    start_mm: float  # of its first column, along that line from the fovea
    size_mm: tuple[float, float]  # its width and depth
    gray: bytes  # a JPEG
    fluid: bytes  # a PNG of labels, which is empty if there is no fluid
    levels: NDArray[np.int16]  # of each of `TRACED`, at even steps along the B-scan

    @classmethod
    def of(
        cls,
        place: tuple[int, float, float],
        pixel_mm: tuple[float, float],
        gray: NDArray[np.uint8],
        surfaces: NDArray[np.float32],
        fluid: NDArray[np.uint8],
        detail: tuple[int, int] = _FINE,
    ) -> Self:
        """Compress a B-scan. `place` is the first three fields, and `surfaces` has NaN gaps."""
        (rows, columns), (max_columns, quality) = gray.shape, detail
        size = min(columns, max_columns), rows
        picture = Image.fromarray(gray).resize(size, Image.Resampling.BOX)
        picture.save(jpeg := BytesIO(), "JPEG", quality=quality, optimize=True)
        png = BytesIO()
        if fluid.any():
            labels = Image.fromarray(fluid).resize(size, Image.Resampling.NEAREST)
            labels.putpalette(bytes(3 * (len(Fluid) + 1)))  # so that a pixel takes two bits
            labels.save(png, "PNG", compress_type=zlib.Z_RLE)
        traced = surfaces[TRACED][:, np.linspace(0, columns - 1, size[0] // 3).round().astype(int)]
        levels = np.nan_to_num((traced.clip(0) * _LEVELS_PER_ROW).round(), nan=_UNREADABLE)
        size_mm = columns * pixel_mm[1], rows * pixel_mm[0]
        return cls(*place, size_mm, jpeg.getvalue(), png.getvalue(), levels.astype(np.int16))

    @property
    def surface_rows(self) -> NDArray[np.float64]:
        """The row of each of `TRACED`; NaN where it is unreadable."""
        return np.where(self.levels == _UNREADABLE, np.nan, self.levels / _LEVELS_PER_ROW)


def keep_bscans(scan: SourceScan, retina: Retina, *, is_wet: bool) -> tuple[list[KeptBscan], int]:
    """Return the B-scans to store, and how many of the first are for the scan's own report.

    Those are the one through the fovea, and the one with the most fluid if that differs.
    """
    raster, seg, frame = scan.volume.raster, retina.segmentation, retina.frame
    # In a wet eye, choose the second B-scan by IRF and SRF alone, so that drusen cannot win.
    kinds = [not is_wet or kind != Fluid.PED for kind in Fluid]
    amounts = (seg.fluid_rows[kinds] * retina.readable.fluid).sum((0, 2))
    usable = np.setdiff1d(np.arange(len(amounts)), seg.excluded)
    amounts[list(seg.excluded)] = 0
    fovea = int(usable[abs(usable - round(frame.bscan)).argmin()])
    shown = dict.fromkeys([fovea, int(np.argmax(amounts)) if np.any(amounts) else fovea])
    is_kept = np.zeros(len(usable), bool)
    for step_mm, reach_mm in _STEPS_MM.items():
        is_near = abs(usable - frame.bscan) * raster.between_mm <= reach_mm
        is_kept |= is_near & ((usable - fovea) % max(1, round(step_mm / raster.between_mm)) == 0)
    window = gray_window(scan.volume.bscans[list(shown)])
    traced = seg.readable_surfaces(retina.readable)

    def keep(k: int) -> KeptBscan:
        surfaces = traced[k]
        rows = rows_about(surfaces, raster.axial_mm)
        offset_mm = (k - frame.bscan) * raster.between_mm
        return KeptBscan.of(
            (int(scan.placement.order[k]) + 1, offset_mm, -frame.column * raster.lateral_mm),
            (raster.axial_mm, raster.lateral_mm),
            to_gray(scan.volume.bscans[k, rows], *window),
            surfaces - np.float32(rows.start),
            seg.fluid[k, rows] * retina.readable.fluid[k],
            _FINE if k in shown else _COARSE,
        )

    return [keep(k) for k in dict.fromkeys([*shown, *usable[is_kept].tolist()])], len(shown)
