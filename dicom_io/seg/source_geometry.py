"""The geometry that a SEG needs, even where its source has none that a viewer can use."""

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from dicom_io.reading.header import frame_count, numbers, pixel_spacing, text
from dicom_io.reading.pixels import is_lossy
from dicom_io.writing.filing import clean_source, sanitize_value

# For a source without an orientation. With any other, OHIF mirrors the overlay or fails to load it.
_NOMINAL_ORIENTATION = np.array([1.0, 0, 0, 0, 1, 0])
_NOMINAL_STEP_MM = 0.1
_SAME_TO_OHIF = 1e-3


def source_with_geometry(header: Dataset) -> tuple[Dataset, bool]:
    """A stand-in for the source, under its UIDs, and whether its geometry had to be made up."""
    orientations = numbers(header, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    positions = numbers(header, "PlanePositionSequence", "ImagePositionPatient", 3)
    if orientations is not None and not _is_orthonormal(orientations[0].reshape(2, 3)):
        orientations = None
    frame_of_reference = _frame_of_reference(header)
    orientation = _NOMINAL_ORIENTATION if orientations is None else orientations[0]
    normal = np.cross(orientation[:3], orientation[3:])
    step_mm = _step_mm(positions, normal)
    nominal = (
        step_mm is None
        or orientations is None
        or not np.allclose(orientations, orientation, atol=1e-4)
    )
    if nominal or positions is None:
        thickness = numbers(header, "PixelMeasuresSequence", "SliceThickness", 1)
        step_mm = _NOMINAL_STEP_MM if thickness is None else max(float(thickness[0, 0]), 0.001)
        # Made-up positions must not pass for points in a frame that the source really uses.
        frame_of_reference = frame_of_reference if positions is None else ""
        positions = np.outer(np.arange(frame_count(header)) * step_mm, normal)

    source = clean_source(header)
    source.FrameOfReferenceUID = frame_of_reference or hd.UID()
    source.PositionReferenceIndicator = ""
    source.Rows, source.Columns = header.Rows, header.Columns
    source.NumberOfFrames = frame_count(header)
    source.LossyImageCompression = "01" if is_lossy(header) else "00"
    for keyword in ("LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        steps = text(header, keyword).split("\\")
        if is_lossy(header) and all(
            step and sanitize_value(keyword, step) == step for step in steps
        ):
            setattr(source, keyword, steps)
    shared = Dataset()
    shared.PlaneOrientationSequence = hd.PlaneOrientationSequence(
        "PATIENT", _trued(orientation).tolist()
    )
    shared.PixelMeasuresSequence = hd.PixelMeasuresSequence(
        pixel_spacing(header)[0].tolist(), step_mm
    )
    source.SharedFunctionalGroupsSequence = [shared]
    source.PerFrameFunctionalGroupsSequence = [_frame_at(position) for position in positions]
    return source, nominal


def _frame_of_reference(header: Dataset) -> str:
    """Empty unless it is a UID, and not one that names something else."""
    stated = sanitize_value("FrameOfReferenceUID", text(header, "FrameOfReferenceUID"))
    others = [text(header, f"{level}InstanceUID") for level in ("Study", "Series", "SOP")]
    return stated if stated.startswith(("1.", "2.")) and stated not in others else ""


def _trued(orientation: NDArray[np.float64]) -> NDArray[np.float64]:
    """The nearest unit vectors at right angles, unless a viewer would see another orientation."""
    left, _, right = np.linalg.svd(orientation.reshape(2, 3), full_matrices=False)
    trued = (left @ right).ravel().round(7) + 0.0
    return trued if np.abs(trued - orientation).max() < _SAME_TO_OHIF else orientation


def _is_orthonormal(axes: NDArray[np.float64]) -> bool:
    return bool(np.allclose(axes @ axes.T, np.eye(2), atol=0.01))


def _step_mm(positions: NDArray[np.float64] | None, normal: NDArray[np.float64]) -> float | None:
    """None unless every frame has a plane of its own."""
    if positions is None:
        return None
    steps = np.diff(np.sort(positions @ normal))
    if not len(steps):
        return _NOMINAL_STEP_MM
    return round(float(steps.mean()), 6) if steps.min() > 1e-4 else None


def _frame_at(position: NDArray[np.float64]) -> Dataset:
    frame = Dataset()
    frame.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", position.tolist())
    return frame
