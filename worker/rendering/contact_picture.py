"""Draw a scan's strip of the contact sheet: one B-scan with its lines, and its thickness maps."""

from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

from ai.core.anatomy import BM, ILM, IPL_INL, RNFL_GCL, Eye, Fluid
from ai.core.volume import Volume
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina
from ai.measure.ring import SegmentedCircle
from ai.quality.cube import SegmentedCube
from dicom_io.writing.codes import SEGMENT_STYLES, SURFACE_COLORS
from worker.rendering import contact_colors as colors
from worker.rendering.overlay import rows_about, to_grayscale

_WIDTH, _HEIGHT = colors.PICTURE_SIZE
_GAP, _MAP_MM = 4, 6.4
_BSCAN_SIZE = _WIDTH - 2 * (_HEIGHT + _GAP), _HEIGHT
_STOPS = np.linspace(0, 254, len(colors.SCALE))
_PALETTE = np.vstack(
    [
        np.transpose([np.interp(range(255), _STOPS, e) for e in zip(*colors.SCALE, strict=True)]),
        colors.UNREAD,
    ]
).astype(np.uint8)


def draw_scan(volume: Volume, cube: SegmentedCube | None, retina: Retina | None) -> bytes:
    """Return the strip as a JPEG. A scan that failed quality shows whatever was segmented."""
    strip = Image.new("RGB", colors.PICTURE_SIZE, "white")
    beside = _BSCAN_SIZE[0] + _GAP
    if volume.circles:
        circle = volume.circles[0]
        columns = circle.order(volume.bscans.shape[2])
        strip.paste(_bscan(volume, cube, circle.frame - 1, columns))
        if cube:
            segmented = SegmentedCircle(
                cube.segmentation, cube.readable, circle, cube.raster.axial_mm
            )
            strip.paste(_profile(segmented.profile_um), (beside, 0))
    else:
        frame = retina.frame if retina else cube and cube.likely_fovea
        index = np.clip(round(frame.bscan), 0, len(volume.bscans) - 1) if frame else None
        columns = np.arange(volume.bscans.shape[2])[:: 1 if volume.eye == Eye.RIGHT else -1]
        strip.paste(
            _bscan(volume, cube, len(volume.bscans) // 2 if index is None else index, columns)
        )
        if cube and frame:
            measured = retina or cube
            for n, (span, um) in enumerate(
                [((ILM, BM), colors.TOTAL_UM), ((RNFL_GCL, IPL_INL), colors.GCIPL_UM)]
            ):
                picture = _map(measured.thickness(*span), frame, volume.eye, um)
                strip.paste(picture, (beside + n * (_HEIGHT + _GAP), 0))
    strip.save(stream := BytesIO(), "JPEG", quality=75, subsampling=0)
    return stream.getvalue()


def _bscan(
    volume: Volume, cube: SegmentedCube | None, index: int, columns: NDArray[np.intp]
) -> Image.Image:
    """Draw these columns of one B-scan, cropped to the retina."""
    bscan = volume.bscans[index][:, columns]
    if cube is None:
        return Image.fromarray(to_grayscale(bscan)).resize(_BSCAN_SIZE)
    lines = cube.segmentation.readable_surfaces(cube.readable)[index][:, columns]
    rows = rows_about(lines, volume.raster.axial_mm)
    rgb = to_grayscale(bscan[rows])[..., None].repeat(3, 2)
    fluid = (cube.segmentation.fluid[index, rows] * cube.readable.fluid[index])[:, columns]
    for label, kind in enumerate(() if volume.circles else Fluid, 1):
        rgb[fluid == label] = rgb[fluid == label] // 2 + np.array(SEGMENT_STYLES[kind].rgb) // 2
    picture = Image.fromarray(rgb).resize(_BSCAN_SIZE, Image.Resampling.BILINEAR)
    heights = (lines - rows.start + 0.5) * _HEIGHT / len(rgb)
    for line, color in zip(
        heights[: RNFL_GCL + 1] if volume.circles else heights, SURFACE_COLORS, strict=False
    ):
        _draw_line(picture, line, color, 2 if volume.circles else 1)
    return picture


def _draw_line(
    picture: Image.Image, y: NDArray[np.floating], color: tuple[int, ...], width: int = 1
) -> None:
    """Draw evenly spaced values across a picture, with a gap at each NaN."""
    points = np.column_stack([(np.arange(len(y)) + 0.5) * picture.width / len(y), y])
    for run in ndimage.find_objects(ndimage.label(np.isfinite(y))[0]):
        ImageDraw.Draw(picture).line(points[run].ravel().tolist(), color, width)


def _map(um: Map, frame: FovealFrame, eye: Eye, span: tuple[int, int]) -> Image.Image:
    """Draw a map about the fovea as an examiner sees it, under the ETDRS circles."""
    mm = np.linspace(-_MAP_MM / 2, _MAP_MM / 2, _HEIGHT // 2)
    sampled = frame.sample(um, *np.meshgrid(mm if eye == Eye.RIGHT else -mm, -mm))
    levels = np.nan_to_num(np.interp(sampled, span, (0, 254)), nan=255).astype(np.uint8)
    picture = Image.fromarray(_PALETTE[levels]).resize(
        (_HEIGHT, _HEIGHT), Image.Resampling.BILINEAR
    )
    for diameter in (1, 3, 6):
        ImageDraw.Draw(picture).circle(
            (_HEIGHT / 2,) * 2, diameter / 2 / _MAP_MM * _HEIGHT, None, "white"
        )
    return picture


def _profile(um: NDArray[np.float64]) -> Image.Image:
    """Plot the RNFL around a circle, over a line at each 50 µm."""
    picture, top_um = (
        Image.new("RGB", (2 * _HEIGHT + _GAP, _HEIGHT), (244,) * 3),
        colors.PRNFL_UM[1],
    )
    for level in range(50, top_um, 50):
        y = _HEIGHT * (1 - level / top_um)
        ImageDraw.Draw(picture).line([(0, y), (picture.width, y)], (205,) * 3)
        ImageDraw.Draw(picture).text((3, y - 13), str(level), (90,) * 3)
    _draw_line(picture, _HEIGHT * (1 - um / top_um), colors.SCALE[1], 2)
    return picture
