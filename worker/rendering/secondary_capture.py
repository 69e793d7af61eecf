"""Draw the Secondary Capture's frames: each B-scan with its segmentation burned in."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from ai.core.anatomy import SEGMENTS, Fluid, Layer
from ai.core.findings import NOTICE
from ai.core.ring import Circle
from ai.core.ring_sides import side_columns
from dicom_io.reading.scan import SourceScan
from dicom_io.writing.codes import SEGMENT_STYLES
from worker.rendering.bscan_pixels import gray_window, to_gray
from worker.rendering.overlay import STRETCH, retina_rows, side_labels

_WIDTH, _MAX_HEIGHT, _LINE, _MARGIN = 1024, 1024, 22, 10
_RGBA = np.array(
    [(0, 0, 0, 0)]
    + [(*SEGMENT_STYLES[each].rgb, 80 if isinstance(each, Layer) else 170) for each in SEGMENTS],
    np.uint8,
)


def render_frames(
    scan: SourceScan,
    labels: NDArray[np.uint8],
    cautions: Sequence[str],
    surfaces: ArrayLike = (),
    notice: str = NOTICE,
) -> Iterator[Image.Image]:
    """Yield each B-scan as an RGB image with square pixels, a legend, cautions and the notice.

    The images and `labels` are both in the source's frame order and direction. The crop takes in
    the rows in `surfaces` too.
    """
    from matplotlib import get_data_path  # slow to import, and the default objects do without it

    volume, raster = scan.volume, scan.volume.raster
    rows = retina_rows(labels, raster.axial_mm, surfaces)
    bscans = volume.bscans[:, rows, :: -1 if scan.placement.mirrored else 1]
    window = gray_window(bscans)
    grays = (to_gray(bscans[n], *window) for n in np.argsort(scan.placement.order))
    size = display_size(bscans.shape, raster.axial_mm / raster.lateral_mm)
    font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", 15)
    sides = side_labels(raster.angle_deg)[:: -1 if scan.placement.mirrored else 1]
    sides = ("", "") if volume.circles else sides  # a circle ends where it starts
    lines = [line for text in (*cautions, notice) for line in textwrap.wrap(text, 120)]
    circles = {each.frame: each for each in volume.circles}
    legend = (Layer.RNFL,) if circles else SEGMENTS
    background = _draw_background(size[1], sides, legend, lines, font)
    for number, (gray, label) in enumerate(zip(grays, labels[:, rows], strict=True), 1):
        frame = background.copy()
        frame.paste(Image.fromarray(gray).resize(size, Image.Resampling.BICUBIC), (0, _LINE + 6))
        colors = label_picture(label, size).convert("RGBA")
        frame.paste(colors, (0, _LINE + 6), colors)
        title = f"{volume.eye.name.capitalize()} eye, frame {number} of {len(bscans)}"
        if circle := circles.get(number):
            title += f", circle of {circle.diameter_mm:.1f} mm"
            _draw_circle_sides(frame, circle, bscans.shape[2], font)
        ImageDraw.Draw(frame).text((_WIDTH / 2, 5), title, font=font, anchor="ma")
        yield frame


def label_picture(labels: NDArray[np.uint8], size: tuple[int, int]) -> Image.Image:
    """Return a B-scan's labels at this size, in the segments' translucent colours."""
    picture = Image.fromarray(labels).resize(size, Image.Resampling.NEAREST)
    picture.putpalette(_RGBA.tobytes(), "RGBA")
    return picture


def display_size(shape: tuple[int, ...], pixel_aspect: float) -> tuple[int, int]:
    """Return the display width and height for frames of `shape` (frames, rows, columns)."""
    height = STRETCH * _WIDTH * pixel_aspect * shape[1] / shape[2]
    return _WIDTH, max(1, min(round(height), _MAX_HEIGHT))


def _draw_circle_sides(
    frame: Image.Image, circle: Circle, columns: int, font: ImageFont.FreeTypeFont
) -> None:
    for letter, column in side_columns(circle, columns):
        x = min(max((column + 0.5) * _WIDTH / columns, _MARGIN), _WIDTH - _MARGIN)
        ImageDraw.Draw(frame).text(
            (x, _LINE + 8), letter, font=font, anchor="ma", stroke_width=2, stroke_fill="black"
        )


def _draw_background(
    height: int,
    sides: Sequence[str],
    legend: Sequence[Layer | Fluid],
    lines: list[str],
    font: ImageFont.FreeTypeFont,
) -> Image.Image:
    """Draw what all frames share: side labels above the B-scan, the legend and text below it."""
    top = height + _LINE + 12
    background = Image.new("RGB", (_WIDTH, top + _LINE * (len(lines) + 1)))
    draw = ImageDraw.Draw(background)
    draw.text((_MARGIN, 5), sides[0], font=font)
    draw.text((_WIDTH - _MARGIN, 5), sides[1], font=font, anchor="ra")
    for k, segment in enumerate(legend):
        x = _MARGIN + k * (_WIDTH - _MARGIN) // len(SEGMENTS)
        draw.rectangle((x, top + 2, x + 13, top + 15), SEGMENT_STYLES[segment].rgb)
        draw.text((x + 19, top), segment, font=font)
    for k, line in enumerate(lines, 1):
        draw.text((_MARGIN, top + k * _LINE), line, font=font)
    return background
