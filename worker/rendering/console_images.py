"""Draw the console's PNG images. B-scans come from the source and SEG alone, as in a viewer."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.core.findings import Findings
from worker.rendering.bscan_pixels import BscanPixels
from worker.rendering.drawing import Drawing
from worker.rendering.maps import draw_gcipl, draw_thinning, draw_total
from worker.rendering.pictures import Pictures
from worker.rendering.png_writer import to_png, write_png
from worker.rendering.secondary_capture import display_size, label_picture
from worker.rendering.sheet import stack_rows
from worker.rendering.views import View


def render_frame(pixels: BscanPixels, frame: int) -> bytes:
    """Return a B-scan as a PNG at display size. `frame` counts from 0."""
    picture = Image.fromarray(pixels.gray(frame))
    return to_png(picture.resize(_size(pixels), Image.Resampling.BICUBIC))


def render_overlay(pixels: BscanPixels, labels: NDArray[np.uint8]) -> bytes:
    """Return one B-scan's labels as a transparent PNG at display size."""
    return to_png(label_picture(labels, _size(pixels)))


def render_figures(view: View) -> bytes:
    """Return the figures of one of the report's pages as a PNG."""
    return write_png(stack_rows(view.figures()))


def render_maps(findings: Findings, pictures: Pictures) -> bytes:
    """Return the total and GCIPL thickness maps as one PNG."""
    left, right = (drawing := Drawing(352, 200)).box.columns(2, 12)
    draw_total(left, findings, pictures)
    draw_gcipl(right, findings, pictures)
    return write_png(drawing)


def render_thinning(findings: Findings, pictures: Pictures) -> bytes:
    """Return the thinning map as a PNG."""
    draw_thinning((drawing := Drawing(170, 200)).box, findings, pictures)
    return write_png(drawing)


def _size(pixels: BscanPixels) -> tuple[int, int]:
    axial_mm, lateral_mm = pixels.spacing_mm or (1, 2)
    return display_size(pixels.frames.shape, axial_mm / lateral_mm)
