"""Each B-scan as a picture with its segmentation burned in."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import font_manager
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from ai.core.anatomy import SEGMENTS, Layer
from ai.core.findings import NOTICE
from dicom_io.reading.scan import SourceScan
from dicom_io.writing.codes import SEGMENT_STYLES
from worker.rendering.overlay import STRETCH, end_names, grey_levels, retina_rows

_WIDTH, _TALLEST, _LINE, _EDGE = 1024, 1024, 22, 10
RGBA = np.array(
    [(0, 0, 0, 0)]
    + [(*SEGMENT_STYLES[each].rgb, 80 if isinstance(each, Layer) else 170) for each in SEGMENTS],
    np.uint8,
)


def overlaid_frames(
    scan: SourceScan, labels: NDArray[np.uint8], cautions: Sequence[str]
) -> Iterator[Image.Image]:
    """In the source's order and direction, as `labels` is, and with square pixels."""
    volume, raster = scan.volume, scan.volume.raster
    rows = retina_rows(labels, raster.axial_mm)
    greys = grey_levels(scan.placement.to_source(volume.bscans[:, rows]))
    size = shown_size(greys.shape, raster.axial_mm / raster.lateral_mm)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 15)
    ends = end_names(raster.angle_deg)[:: -1 if scan.placement.mirrored else 1]
    words = [line for text in (*cautions, NOTICE) for line in textwrap.wrap(text, 120)]
    blank = _surround(size[1], ends, words, font)
    for number, (grey, label) in enumerate(zip(greys, labels[:, rows], strict=True), 1):
        frame = blank.copy()
        frame.paste(Image.fromarray(grey).resize(size, Image.Resampling.BICUBIC), (0, _LINE + 6))
        colors = Image.fromarray(RGBA[label]).resize(size, Image.Resampling.NEAREST)
        frame.paste(colors, (0, _LINE + 6), colors)
        title = f"{volume.eye.name.capitalize()} eye, frame {number} of {len(greys)}"
        ImageDraw.Draw(frame).text((_WIDTH / 2, 5), title, font=font, anchor="ma")
        yield frame


def shown_size(shape: tuple[int, ...], pixel_aspect: float) -> tuple[int, int]:
    """Width and height on a screen, for frames of that shape."""
    tall = STRETCH * _WIDTH * pixel_aspect * shape[1] / shape[2]
    return _WIDTH, max(1, min(round(tall), _TALLEST))


def _surround(
    height: int, ends: Sequence[str], words: list[str], font: ImageFont.FreeTypeFont
) -> Image.Image:
    top = height + _LINE + 12
    blank = Image.new("RGB", (_WIDTH, top + _LINE * (len(words) + 1)))
    draw = ImageDraw.Draw(blank)
    draw.text((_EDGE, 5), ends[0], font=font)
    draw.text((_WIDTH - _EDGE, 5), ends[1], font=font, anchor="ra")
    for k, segment in enumerate(SEGMENTS):
        x = _EDGE + k * (_WIDTH - _EDGE) // len(SEGMENTS)
        draw.rectangle((x, top + 2, x + 13, top + 15), SEGMENT_STYLES[segment].rgb)
        draw.text((x + 19, top), segment, font=font)
    for k, line in enumerate(words, 1):
        draw.text((_EDGE, top + k * _LINE), line, font=font)
    return blank
