"""Draw the console's PNG images. B-scans come from the source and SEG alone, as in a viewer."""

from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from ai.core.anatomy import Eye
from ai.core.findings import Findings
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.header import pixel_spacing
from dicom_io.reading.pixels import read_frames
from dicom_io.reading.scan import read_tomogram_header
from worker.rendering.layout import A4_INCHES, Box
from worker.rendering.maps import SCALE, draw_maps, draw_thinning
from worker.rendering.overlay import read_labels, to_grayscale
from worker.rendering.pictures import Pictures
from worker.rendering.secondary_capture import RGBA, display_size


@dataclass(frozen=True)
class Bscans:
    """A scan's uncropped B-scans and labels, in the source's frame order and direction."""

    greys: NDArray[np.uint8]
    labels: NDArray[np.uint8] | None
    size: tuple[int, int]

    @classmethod
    def read(cls, source: Path, seg: Path | None) -> "Bscans":
        """Decode a source object and its SEG. `labels` is None if the SEG is absent or damaged."""
        header = read_tomogram_header(source)
        greys, aspect = to_grayscale(read_frames(source, header)), None
        with suppress(NotAnalyzableError, UnreadableError):
            axial_mm, lateral_mm = pixel_spacing(header)[0]
            aspect = axial_mm / lateral_mm
        labels = None
        with suppress(Exception):  # pydicom raises many error types on a damaged SEG
            labels = read_labels(seg, header.SOPInstanceUID, len(greys)) if seg else None
        return cls(greys, labels, display_size(greys.shape, aspect or 0.5))

    def frame_png(self, frame: int) -> bytes:
        """Return a B-scan as a PNG at display size. `frame` counts from 0."""
        return _png(Image.fromarray(self.greys[frame]).resize(self.size, Image.Resampling.BICUBIC))

    def overlay(self, frame: int) -> bytes:
        """Return a B-scan's labels as a transparent PNG at display size. `frame` counts from 0."""
        assert self.labels is not None
        picture = Image.fromarray(self.labels[frame]).resize(self.size, Image.Resampling.NEAREST)
        picture.putpalette(RGBA.tobytes(), "RGBA")
        return _png(picture)


def render_maps(findings: Findings, pictures: Pictures, eye: Eye) -> bytes:
    """Return the total and GCIPL thickness maps as one PNG."""
    page = Figure(A4_INCHES)
    draw_maps(Box(page, 0.5, 0.5, 5.2, 2.95), findings, pictures, eye)
    return _cropped_png(page)


def render_thinning(pictures: Pictures, eye: Eye) -> bytes:
    """Return the thinning map as a PNG."""
    assert pictures.thinning is not None
    page = Figure(A4_INCHES)
    half_x, half_y = abs(pictures.thinning.points).max(0)
    draw_thinning(
        Box(page, 0.5, 0.5, 3, SCALE + 0.05 + 3 * half_y / half_x), pictures.thinning, eye
    )
    return _cropped_png(page)


def _cropped_png(page: Figure) -> bytes:
    page.savefig(file := BytesIO(), format="png", dpi=200, bbox_inches="tight", pad_inches=0.04)
    return file.getvalue()


def _png(picture: Image.Image) -> bytes:
    picture.save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
