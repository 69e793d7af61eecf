"""Draw the console's PNG images. B-scans come from the source and SEG alone, as in a viewer."""

from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from ai.core.anatomy import Eye
from ai.core.findings import Findings
from worker.rendering.bscan_pixels import BscanPixels
from worker.rendering.layout import A4_INCHES, Box
from worker.rendering.maps import SCALE, draw_maps, draw_thinning
from worker.rendering.pictures import Pictures
from worker.rendering.secondary_capture import RGBA, display_size


def render_frame(pixels: BscanPixels, frame: int) -> bytes:
    """Return a B-scan as a PNG at display size. `frame` counts from 0."""
    picture = Image.fromarray(pixels.gray(frame))
    return _png(picture.resize(_size(pixels), Image.Resampling.BICUBIC))


def render_overlay(pixels: BscanPixels, labels: NDArray[np.uint8]) -> bytes:
    """Return one B-scan's labels as a transparent PNG at display size."""
    picture = Image.fromarray(labels).resize(_size(pixels), Image.Resampling.NEAREST)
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


def _size(pixels: BscanPixels) -> tuple[int, int]:
    axial_mm, lateral_mm = pixels.spacing_mm or (1, 2)
    return display_size(pixels.frames.shape, axial_mm / lateral_mm)


def _cropped_png(page: Figure) -> bytes:
    page.savefig(file := BytesIO(), format="png", dpi=200, bbox_inches="tight", pad_inches=0.04)
    return file.getvalue()


def _png(picture: Image.Image) -> bytes:
    picture.save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
