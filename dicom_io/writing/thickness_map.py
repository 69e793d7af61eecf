"""Build the Ophthalmic Thickness Map of total retinal thickness, as an examiner sees the fundus."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard

from ai.core.anatomy import Eye
from ai.core.findings import Findings
from ai.measure.maps import FovealFrame, Map
from dicom_io.reading.header import numbers, per_frame
from dicom_io.reading.localizer import FRAME_LOCATION, localizer_uid
from dicom_io.writing import codes
from dicom_io.writing.attributes import (
    UNKNOWN_DAY,
    acquisition_datetime,
    anatomic_region,
    clean_source,
    coded,
    item,
    lossy_history,
    new_object,
    new_series,
    sanitize_value,
    sop_reference,
)
from dicom_io.writing.key_measurements import findings_comment

STEP_UM = 0.1  # of thickness, for each stored value. 0 is kept for a withheld one
_SERIES_NUMBER = 9008
_PIXEL_MM = 0.02
_MAX_STORED = 0xFFFF
_TYPE_2 = (
    "PatientEyeMovementCommanded", "HorizontalFieldOfView", "RefractiveStateSequence",
    "EmmetropicMagnification", "IntraOcularPressure", "PupilDilated", "AcquisitionContextSequence",
)  # fmt: skip


def build_map(
    header: Dataset, findings: Findings, um: Map, frame: FovealFrame, colors: NDArray[np.float64]
) -> Dataset:
    """Build the map from `um`, the thickness in each A-scan of the canonical volume.

    `colors` has a row of red, green and blue from 0 to 1 for each stored value, starting at 1.
    """
    assert findings.eye is not None
    source, eye = clean_source(header), findings.eye
    seen, fovea = _as_seen(um, frame, eye)
    stored = np.nan_to_num(np.clip(np.rint(seen / STEP_UM), 1, _MAX_STORED)).astype("<u2")
    series = new_series(_SERIES_NUMBER, "thickness map", eye)
    image = new_object(source, uid.OphthalmicThicknessMapStorage, "OPM", series)
    cube = sop_reference(source)
    cube.PurposeOfReferenceCodeSequence = coded(standard.DCM.SourceImageForImageProcessingOperation)
    image.update(item(
        ImageType=["ORIGINAL", "PRIMARY", "RETINAL_THICK"], SourceImageSequence=[cube],
        ImageComments=findings_comment(findings), ImageLaterality=eye.value,
        AcquisitionDateTime=acquisition_datetime(header) or UNKNOWN_DAY,
        OphthalmicMappingDeviceType="OCT",
        AcquisitionMethodCodeSequence=coded(standard.cid4261.SpectralDomain),
        OphthalmicThicknessMapTypeCodeSequence=coded(standard.cid4263.AbsoluteOphthalmicThickness),
        RetinalThicknessDefinitionCodeSequence=coded(standard.cid4262.TotalRetinalThicknessILMToBM),
        AnatomicRegionSequence=anatomic_region(codes.EYE, eye),
        PrimaryAnatomicStructureSequence=coded(standard.cid4266.FoveaCentralis),
        AnatomicStructureReferencePoint=fovea, PatientOrientation=["L", "F"],
        Rows=stored.shape[0], Columns=stored.shape[1], PixelSpacing=[_PIXEL_MM] * 2,
        PixelAspectRatio=[1, 1], SamplesPerPixel=1, PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16, BitsStored=16, HighBit=15, PixelRepresentation=0,
        BurnedInAnnotation="NO", RecognizableVisualFeatures="NO",
        RealWorldValueMappingSequence=[_mapping()], **dict.fromkeys(_TYPE_2),
    ))  # fmt: skip
    image.add_new("PixelPaddingValue", "US", 0)
    image.add_new("PixelData", "OW", stored.tobytes())
    for part in (
        lossy_history(header),
        _palette(colors),
        _depth_resolution(header, frame.raster.axial_mm),
        _localizer(header),
    ):
        image.update(part)
    return image


def _as_seen(um: Map, frame: FovealFrame, eye: Eye) -> tuple[Map, list[float]]:
    """Resample a map to square pixels, with the patient's left to the right and superior up.

    Also return the fovea, as a column and a row that count from the image's top left corner.
    """
    nasal, superior = frame.positions(um.shape)
    to_left = 1 if eye == Eye.RIGHT else -1
    # The outermost B-scans count for half a step beyond their line, as they do in the zones.
    margin = frame.raster.between_mm / 2
    columns, rows = (
        np.arange((mm.min() - margin) // _PIXEL_MM, (mm.max() + margin) // _PIXEL_MM + 1)
        for mm in (nasal * to_left, -superior)
    )
    right, down = np.meshgrid((columns + 0.5) * _PIXEL_MM, (rows + 0.5) * _PIXEL_MM)
    return frame.sample(um, right * to_left, -down), [float(-columns[0]), float(-rows[0])]


def _mapping() -> Dataset:
    mapping = item(
        LUTLabel="THICKNESS", LUTExplanation="ILM to Bruch's membrane; 0 is not measured",
        MeasurementUnitsCodeSequence=coded(codes.MICROMETER), RealWorldValueIntercept=0.0,
        RealWorldValueSlope=STEP_UM,
    )  # fmt: skip
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 1)
    mapping.add_new("RealWorldValueLastValueMapped", "US", _MAX_STORED)
    return mapping


def _palette(colors: NDArray[np.float64]) -> Dataset:
    """Return a Supplemental Palette. It starts at 1, so that a withheld pixel stays black."""
    palette = item(PixelPresentation="COLOR")
    for name, channel in zip(("Red", "Green", "Blue"), colors.T, strict=True):
        table = np.rint(channel * 0xFFFF).astype("<u2")
        palette.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [len(table), 1, 16])
        palette.add_new(f"{name}PaletteColorLookupTableData", "OW", table.tobytes())
    return palette


def _depth_resolution(header: Dataset, axial_mm: float) -> Dataset:
    """Return the device's depth resolution and distortion, or stand-ins that are declared so."""
    part, values = Dataset(), {}
    stand_ins = {"DepthSpatialResolution": 1000 * axial_mm, "MaximumDepthDistortion": 0.0}
    for keyword, stand_in in stand_ins.items():
        stated = numbers(header, "RelevantOPTAttributesSequence", keyword, 1)
        values[keyword] = stand_in if stated is None else float(stated[0, 0])
        if stated is None:
            part.DerivationDescription = (
                "The scan does not state its depth resolution or distortion, so those are nominal."
            )
    part.RelevantOPTAttributesSequence = [item(**values)]
    return part


def _localizer(header: Dataset) -> Dataset:
    """Return a reference to the fundus photograph that the scan is located on, if there is one."""
    stated = {
        "ReferencedSOPClassUID": per_frame(header, FRAME_LOCATION, "ReferencedSOPClassUID")[0],
        "ReferencedSOPInstanceUID": localizer_uid(header),
    }
    uids = {keyword: sanitize_value(keyword, str(value or "")) for keyword, value in stated.items()}
    if not all(uids.values()):
        return Dataset()
    photograph = item(PurposeOfReferenceCodeSequence=coded(standard.DCM.Localizer), **uids)
    return item(ReferencedInstanceSequence=[photograph])
