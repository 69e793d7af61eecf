"""Crop, scale and label B-scans for display, and save one with its segmentation overlaid."""

from pathlib import Path
from typing import Any

import numpy as np
from highdicom.seg import segread
from numpy.typing import ArrayLike, NDArray

from ai.core.anatomy import SEGMENTS
from ai.core.findings import NOTICE
from dicom_io.reading.files import read_header
from dicom_io.reading.header import pixel_spacing
from dicom_io.reading.pixels import read_frames
from dicom_io.writing.codes import SEGMENT_STYLES
from worker.rendering.bscan_pixels import gray_window, to_gray

_RGB = np.array([SEGMENT_STYLES[segment].rgb for segment in SEGMENTS]) / 255
_RGBA = np.vstack([np.zeros(4), np.column_stack([_RGB, np.full(len(_RGB), 0.45)])])
STRETCH = 2  # depth is drawn at this multiple of its true scale, as OCT devices do
_MARGIN_MM = 0.12


def retina_rows(labels: NDArray[np.uint8], axial_mm: float, surfaces: ArrayLike = ()) -> slice:
    """Return the rows that hold a label or one of `surfaces`, plus a margin; with none, all rows.

    Where the layers are withheld there are no labels, and only the surfaces show the retina.
    """
    return rows_about(np.append(np.flatnonzero(labels.max(2).any(0)), surfaces), axial_mm)


def rows_about(surfaces: ArrayLike, axial_mm: float) -> slice:
    """Return the rows that hold `surfaces`, plus a margin; if they are all NaN, all rows."""
    rows, margin = np.extract(np.isfinite(surfaces), surfaces), round(_MARGIN_MM / axial_mm)
    if not len(rows):
        return slice(0, None)
    return slice(max(0, int(rows.min()) - margin), int(rows.max()) + margin)


def to_grayscale(bscan: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale a B-scan to 0-255 in its own `gray_window`."""
    return to_gray(bscan, *gray_window(bscan[None]))


def side_labels(angle_deg: float) -> tuple[str, str]:
    """Return the anatomical directions of a canonical B-scan's first and last columns."""
    return ("temporal", "nasal") if angle_deg < 45 else ("inferior", "superior")


def read_labels(seg_path: Path, source_uid: str, frames: int) -> NDArray[np.uint8]:
    """Read a SEG's label volume, in its source's frame order."""
    labels = segread(seg_path).get_pixels_by_source_frame(
        source_uid,
        range(1, frames + 1),
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )
    return np.asarray(labels, np.uint8)


def save_overlay(source_path: Path, seg_path: Path, out: Path) -> None:
    """Save the middle B-scan with its overlay, from the source and SEG alone, as a viewer would."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    header = read_header(source_path)
    frames = read_frames(source_path, header)
    labels, middle = read_labels(seg_path, header.SOPInstanceUID, len(frames)), len(frames) // 2
    figure = Figure((11, 5), layout="constrained")
    axes = figure.subplots()
    axial_mm, lateral_mm = pixel_spacing(header)[middle]
    rows, aspect = retina_rows(labels[[middle]], axial_mm), STRETCH * axial_mm / lateral_mm
    axes.imshow(frames[middle, rows], cmap="gray", aspect=aspect)
    axes.imshow(_RGBA[labels[middle, rows]], aspect=aspect, interpolation="nearest")
    axes.set_axis_off()
    axes.set_title(f"Frame {middle + 1} of {len(frames)}. {NOTICE}", fontsize=10)
    legend = [Patch(color=rgb, label=segment) for segment, rgb in zip(SEGMENTS, _RGB, strict=True)]
    figure.legend(handles=legend, loc="outside lower center", ncols=10, frameon=False)
    figure.savefig(out, dpi=120, bbox_inches="tight")
