"""A B-scan with its segmentation laid over it."""

from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from ai.anatomy import SEGMENTS
from ai.findings import NOTICE
from dicom_io.reading.files import read_header
from dicom_io.reading.header import pixel_spacing
from dicom_io.reading.pixels import read_frames
from dicom_io.writing.codes import SEGMENT_STYLES

_RGB = np.array([SEGMENT_STYLES[segment].rgb for segment in SEGMENTS]) / 255
_RGBA = np.vstack([np.zeros(4), np.column_stack([_RGB, np.full(len(_RGB), 0.45)])])
_STRETCH = 2  # depth is drawn so many times its true size, as devices do
_MARGIN_MM = 0.12


def draw_bscan(
    axes: Axes,
    bscan: NDArray[Any],
    labels: NDArray[np.uint8],
    axial_mm: float,
    lateral_mm: float,
    *,
    overlaid: bool = True,
) -> None:
    aspect = _STRETCH * axial_mm / lateral_mm
    axes.imshow(bscan, cmap="gray", aspect=aspect)
    if overlaid:
        axes.imshow(_RGBA[labels], aspect=aspect, interpolation="nearest")
    if len(rows := np.flatnonzero(labels.any(1))):
        margin = _MARGIN_MM / axial_mm
        axes.set_ylim(min(len(bscan) - 1, rows[-1] + margin), max(0, rows[0] - margin))
    axes.set_axis_off()


def legend_handles() -> list[Patch]:
    return [Patch(color=rgb, label=segment) for segment, rgb in zip(SEGMENTS, _RGB, strict=True)]


def read_labels(seg_path: Path, source_uid: str, frames: int) -> NDArray[np.uint8]:
    """A SEG's label volume, in its source's frame order."""
    labels = hd.seg.segread(seg_path).get_pixels_by_source_frame(
        source_uid,
        range(1, frames + 1),
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )
    return np.asarray(labels, np.uint8)


def save_overlay(source_path: Path, seg_path: Path, out: Path) -> None:
    """Draw the middle frame as a viewer would: from the two DICOM objects alone."""
    header = read_header(source_path)
    frames = read_frames(source_path, header)
    labels, middle = read_labels(seg_path, header.SOPInstanceUID, len(frames)), len(frames) // 2
    figure = Figure((11, 5), layout="constrained")
    axes = figure.subplots()
    draw_bscan(axes, frames[middle], labels[middle], *pixel_spacing(header)[middle])
    axes.set_title(f"Frame {middle + 1} of {len(frames)}. {NOTICE}", fontsize=10)
    figure.legend(handles=legend_handles(), loc="outside lower center", ncols=10, frameon=False)
    figure.savefig(out, dpi=120, bbox_inches="tight")
