"""Write drawings as the pages of a PDF, whose text can be searched and copied."""

import re
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from threading import Lock
from typing import Final

from reportlab import rl_config
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from dicom_io.core.product import PRODUCT, VERSION
from worker.rendering.drawing import Color, Drawing, Picture, Shape, Text
from worker.rendering.fonts import embedded_font, is_plain, outline, runs, text_width

rl_config.useA85 = 0  # ASCII85 would only make each stream larger, and slowly
_WRITING = Lock()  # documents share the fonts, and subsetting one moves its read position
_RIGHT_TO_LEFT = r"\u0590-\u065f\u066a-\u06ef\u06fa-\u08ff"  # Hebrew and Arabic, less their digits
_INVISIBLE: Final = 3  # a text rendering mode
_NONZERO_WINDING: Final = 1  # a fill rule, by which overlapping glyphs leave no holes


class _JpegReader(ImageReader):
    """A JPEG that is embedded as it is. ReportLab asks for its pixels only to hash them."""

    _dataA = None  # noqa: N815

    def getRGBData(self) -> bytes:  # noqa: N802
        return bytes(self.fp.getvalue())


def write_pdf(pages: Sequence[Drawing], title: str) -> bytes:
    with _WRITING:
        font = embedded_font(False).fontName  # or the PDF would name a font that it does not embed
        canvas = Canvas(file := BytesIO(), initialFontName=font)  # type: ignore[arg-type]
        canvas.setCreator(f"{PRODUCT} {VERSION}")
        canvas.setAuthor(PRODUCT)
        canvas.setSubject("")
        canvas.setTitle(title)
        for page in pages:
            canvas.setPageSize((page.width, page.height))
            canvas.setLineJoin(1)
            for mark in page.marks:
                match mark:
                    case Text():
                        _write_text(canvas, replace(mark, y=page.height - mark.y))
                    case Shape():
                        _write_shape(canvas, mark, page.height)
                    case Picture():
                        _write_picture(canvas, mark, page.height)
            canvas.showPage()
        canvas.save()
    return file.getvalue()


def _write_text(canvas: Canvas, text: Text) -> None:
    canvas.setFillColorRGB(*_fractions(text.color))
    canvas.setFont(embedded_font(text.bold).fontName, text.size)
    x = text.x
    for run in runs(text.text):
        if is_plain(run):
            canvas.drawString(x, text.y, run)
        else:
            _write_outlines(canvas, replace(text, text=run, x=x))
        x += text_width(run, text.bold) * text.size


def _write_outlines(canvas: Canvas, text: Text) -> None:
    """Fill a text's glyphs as a path, over invisible stand-ins that can be searched."""
    glyphs, width = outline(text.text)
    path = canvas.beginPath()
    for contour in glyphs:
        first, *rest = (contour * text.size + (text.x, text.y)).tolist()
        path.moveTo(*first)
        for x, y in rest:
            path.lineTo(x, y)
    if glyphs:
        canvas.drawPath(path, stroke=0, fill=1, fillMode=_NONZERO_WINDING)
    # A viewer expects right-to-left letters in the order in which they lie, and reverses them.
    pieces = re.findall(f"[{_RIGHT_TO_LEFT}]|[^{_RIGHT_TO_LEFT}]+", text.text)
    x = text.x
    for piece in pieces[:: -1 if re.match(f"[{_RIGHT_TO_LEFT}]", text.text) else 1]:
        share = width * len(piece) / len(text.text)
        _write_stand_in(canvas, replace(text, text=piece, x=x), share)
        x += share * text.size


def _write_stand_in(canvas: Canvas, text: Text, width_ems: float) -> None:
    """Write one invisible glyph, which a viewer finds and copies as the text."""
    canvas.saveState()
    canvas.addLiteral(f"/Span <</ActualText <feff{text.text.encode('utf-16-be').hex()}>>> BDC")
    stand_in = canvas.beginText(text.x, text.y)
    stand_in.setTextRenderMode(_INVISIBLE)
    stand_in.setHorizScale(100 * width_ems / text_width("?", text.bold))
    stand_in.textOut("?")
    canvas.drawText(stand_in)
    canvas.addLiteral("EMC")
    canvas.restoreState()


def _write_shape(canvas: Canvas, shape: Shape, page_height: float) -> None:
    if shape.fill:
        canvas.setFillColorRGB(*_fractions(shape.fill))
    if shape.stroke:
        canvas.setStrokeColorRGB(*_fractions(shape.stroke))
        canvas.setLineWidth(shape.width)
    # ReportLab's own paths take five times as long to format their numbers.
    first, *rest = (f"{x:.2f} {page_height - y:.2f}" for x, y in shape.points.tolist())
    paint = "S" if not shape.fill else "b" if shape.stroke else "f"
    canvas.addLiteral(f"{first} m {' l '.join(rest)} l {paint}")


def _write_picture(canvas: Canvas, picture: Picture, page_height: float) -> None:
    picture.image.save(jpeg := BytesIO(), "JPEG", quality=88, subsampling=0, optimize=True)
    jpeg.seek(0)
    bottom = page_height - picture.top - picture.height
    canvas.drawImage(_JpegReader(jpeg), picture.left, bottom, picture.width, picture.height)


def _fractions(color: Color) -> tuple[float, float, float]:
    return color[0] / 255, color[1] / 255, color[2] / 255
