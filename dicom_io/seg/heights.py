"""Build a Height Map Segmentation: a frame for each surface, with a row for each B-scan."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code
from pydicom.tag import Tag

from ai.core.anatomy import SURFACES, Eye
from ai.core.findings import Findings
from dicom_io.core.sop_classes import HEIGHT_MAP_STORAGE
from dicom_io.reading.header import pixel_spacing
from dicom_io.seg.descriptions import Algorithm, describe_segment
from dicom_io.seg.source_geometry import source_with_geometry, stated_frame_of_reference
from dicom_io.writing import codes
from dicom_io.writing.attributes import (
    coded,
    item,
    lossy_history,
    new_object,
    new_series,
    sop_reference,
)
from dicom_io.writing.key_measurements import findings_comment

_SERIES_NUMBER = 9009
_WITHHELD = -1.0
_SEGMENTATION = Code("113076", "DCM", "Segmentation")


def build_heights(
    header: Dataset,
    findings: Findings,
    surfaces: NDArray[np.float32],
    frames: Sequence[int],
    between_mm: float,
    algorithm: Algorithm,
) -> Dataset:
    """Build the height map of the source's `frames`: their indices, in their order on the retina.

    `surfaces` is (frames, the first of SURFACES, the source's columns), in rows that count from the
    centre of the top pixel, and NaN where withheld.
    """
    assert findings.eye is not None
    source, nominal = source_with_geometry(header)
    series = new_series(_SERIES_NUMBER, "surfaces", findings.eye)
    heights = new_object(source, HEIGHT_MAP_STORAGE, "SEG", series)
    shared = _shared_groups(header, frames, between_mm)
    if not (nominal or findings.ring):
        shared.update(_plane(source, frames))
    # The standard counts from the top edge of the image.
    depths = np.clip(surfaces.transpose(1, 0, 2) + 0.5, 0, header.Rows)
    dimension, count = uid.generate_uid(), len(depths)
    heights.update(item(
        ImageType=["DERIVED", "PRIMARY"], SegmentationType="HEIGHTMAP", ContentLabel="RETINA",
        ContentDescription="Surfaces between the retinal layers", ContentCreatorName="",
        ImageLaterality=findings.eye.value, ImageComments=findings_comment(findings),
        FrameOfReferenceUID=stated_frame_of_reference(header) or uid.generate_uid(),
        PositionReferenceIndicator="", SegmentSequence=_segments(algorithm, findings.eye)[:count],
        NumberOfFrames=count, Rows=len(frames), Columns=header.Columns, SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2", BitsAllocated=32,
        FloatPixelData=np.nan_to_num(depths, nan=_WITHHELD).astype("<f4").tobytes(),
        FloatPixelPaddingValue=_WITHHELD, FloatPixelPaddingRangeLimit=_WITHHELD,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[_frame(n + 1) for n in range(count)],
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=dimension)],
        DimensionIndexSequence=[item(
            DimensionOrganizationUID=dimension,
            DimensionIndexPointer=Tag("ReferencedSegmentNumber"),
            FunctionalGroupPointer=Tag("SegmentIdentificationSequence"),
        )],
        ReferencedSeriesSequence=[item(
            SeriesInstanceUID=source.SeriesInstanceUID,
            ReferencedInstanceSequence=[sop_reference(source)],
        )],
    ))  # fmt: skip
    heights.update(lossy_history(header))
    return heights


def _segments(algorithm: Algorithm, eye: Eye) -> list[Dataset]:
    styles = map(codes.SegmentStyle, codes.SURFACE_TYPES, codes.SURFACE_COLORS)
    return [
        describe_segment(number, label, codes.ANATOMICAL_STRUCTURE, style, algorithm, eye)
        for number, (label, style) in enumerate(zip(SURFACES, styles, strict=True), 1)
    ]


def _shared_groups(header: Dataset, frames: Sequence[int], between_mm: float) -> Dataset:
    axial_mm, lateral_mm = pixel_spacing(header)[frames[0]].tolist()
    image = sop_reference(header)
    image.ReferencedFrameNumber = [frame + 1 for frame in frames]
    image.PurposeOfReferenceCodeSequence = coded(
        standard.DCM.SourceImageForImageProcessingOperation
    )
    derivation = item(SourceImageSequence=[image], DerivationCodeSequence=coded(_SEGMENTATION))
    mapping = item(
        LUTLabel="DEPTH", LUTExplanation="Distance from the top of the B-scan",
        MeasurementUnitsCodeSequence=coded(codes.MILLIMETER), RealWorldValueIntercept=0.0,
        RealWorldValueSlope=axial_mm, DoubleFloatRealWorldValueFirstValueMapped=0.0,
        DoubleFloatRealWorldValueLastValueMapped=float(header.Rows),
    )  # fmt: skip
    return item(
        DerivationImageSequence=[derivation],
        RealWorldValueMappingSequence=[mapping],
        PixelMeasuresSequence=hd.PixelMeasuresSequence([between_mm, lateral_mm], axial_mm),
    )


def _plane(source: Dataset, frames: Sequence[int]) -> Dataset:
    """Return the plane through the top rows of the B-scans, in the source's patient geometry."""
    plane = source.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    along, down = np.array(plane.ImageOrientationPatient, float).reshape(2, 3)
    first, last = (
        np.array(each.PlanePositionSequence[0].ImagePositionPatient, float)
        for each in (source.PerFrameFunctionalGroupsSequence[frames[n]] for n in (0, -1))
    )
    normal = np.cross(along, down)
    across = (normal if normal @ (last - first) >= 0 else -normal).round(7) + 0.0
    return item(
        PlanePositionSequence=hd.PlanePositionSequence("PATIENT", first.tolist()),
        PlaneOrientationSequence=hd.PlaneOrientationSequence("PATIENT", [*along, *across]),
    )


def _frame(number: int) -> Dataset:
    return item(
        FrameContentSequence=[item(DimensionIndexValues=[number])],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
    )
