"""Build an Ophthalmic Tomography (OPT) object from a volume, and make any such conformant."""

from datetime import datetime, tzinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.coding import Code
from pydicom.tag import Tag

from ai.core.anatomy import Eye
from ai.core.volume import Volume
from dicom_io.core.product import PRODUCT, VERSION
from dicom_io.writing import codes
from dicom_io.writing.attributes import UNKNOWN_DAY, coded, item

_SCANNER = Code("392012008", "SCT", "Optical Coherence Tomography Scanner")
_TYPE_2 = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime",
    "StudyID", "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator",
    "AcquisitionContextSequence", "AxialLengthOfTheEye", "HorizontalFieldOfView",
    "RefractiveStateSequence", "EmmetropicMagnification", "IntraOcularPressure", "PupilDilated",
    "LightPathFilterTypeStackCodeSequence",
)  # fmt: skip


def build_tomogram(volume: Volume) -> Dataset:
    """Build an OPT object for a phantom patient, with only what `read_scan` needs."""
    scan, now = _geometry_and_pixels(volume), datetime.now().astimezone()
    scan.update(item(
        PatientName="Phantom^Synthetic", PatientID="PHANTOM", StudyDate=f"{now:%Y%m%d}",
        StudyTime=f"{now:%H%M%S}", SeriesDescription="Synthetic macular cube",
        ManufacturerModelName="Synthetic phantom",
    ))  # fmt: skip
    return scan


def make_conformant(scan: Dataset, zone: tzinfo | None = None) -> Dataset:
    """Add, in place, the other attributes that the OPT IOD requires, and return the scan.

    `zone` is that of the scan's times, if it is not this computer's.
    """
    now, stack, retina = datetime.now().astimezone(zone), uid.generate_uid(), coded(codes.RETINA)
    for keyword in _TYPE_2:
        scan.setdefault(keyword, None)
    scan.update(item(
        SeriesNumber=1, InstanceNumber=1, AcquisitionNumber=1, DeviceSerialNumber="unknown",
        SoftwareVersions=f"{PRODUCT} {VERSION}", ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}", AcquisitionDuration=0.0, DetectorType="INT",
        AcquisitionDeviceTypeCodeSequence=coded(_SCANNER), AnatomicRegionSequence=retina,
        BurnedInAnnotation="NO", LossyImageCompression="00", PresentationLUTShape="IDENTITY",
        ConcatenationFrameOffsetNumber=0, InConcatenationNumber=1, InConcatenationTotalNumber=1,
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=stack)],
        DimensionIndexSequence=[item(
            DimensionOrganizationUID=stack, DimensionIndexPointer=Tag("InStackPositionNumber"),
            FunctionalGroupPointer=Tag("FrameContentSequence"),
        )],
    ))  # fmt: skip
    taken = scan.setdefault("AcquisitionDateTime", scan.StudyDate or UNKNOWN_DAY).value
    anatomy = item(FrameLaterality=scan.ImageLaterality, AnatomicRegionSequence=retina)
    scan.SharedFunctionalGroupsSequence[0].FrameAnatomySequence = [anatomy]
    for number, frame in enumerate(scan.PerFrameFunctionalGroupsSequence, 1):
        content = item(
            StackID="1", InStackPositionNumber=number, DimensionIndexValues=number,
            FrameAcquisitionDateTime=taken, FrameReferenceDateTime=taken,
            FrameAcquisitionDuration=0.0,
        )  # fmt: skip
        frame.FrameContentSequence = [content]
    return scan


def _geometry_and_pixels(volume: Volume) -> Dataset:
    """Build an OPT object's geometry and pixel data.

    In a horizontal raster, the first frame is inferior and columns run to the patient's left.
    """
    raster, side = volume.raster, 1 if volume.eye == Eye.RIGHT else -1
    cos, sin = np.cos(np.radians(raster.angle_deg)), side * np.sin(np.radians(raster.angle_deg))
    step = np.array([-sin, 0, cos]) * round(raster.between_mm, 6)
    measures = item(
        PixelSpacing=decimals(raster.axial_mm, raster.lateral_mm),
        SliceThickness=decimals(raster.between_mm),
    )
    plane = item(ImageOrientationPatient=decimals(cos, 0, sin, 0, 1, 0))
    scan = new_tomogram(volume.bscans[..., ::side], volume.eye, volume.manufacturer)
    scan.SharedFunctionalGroupsSequence = [
        item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[plane])
    ]
    scan.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=decimals(*k * step))])
        # Centre the positions: the reader takes those that count up from 0 for placeholders.
        for k in np.arange(len(volume.bscans)) - len(volume.bscans) // 2
    ]
    return scan


def new_tomogram(frames: NDArray[Any], eye: Eye, manufacturer: str) -> Dataset:
    """Start an OPT object with its pixels and new UIDs, and no geometry."""
    scan = item(
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        StudyInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        FrameOfReferenceUID=uid.generate_uid(),
        Modality="OPT",
        ImageType=["ORIGINAL", "PRIMARY"],
        Manufacturer=manufacturer,
        ImageLaterality=eye.value,
    )
    scan.file_meta = FileMetaDataset()
    scan.set_pixel_data(frames, "MONOCHROME2", frames.itemsize * 8)
    return scan


def decimals(*values: float) -> list[float]:
    return [round(float(value), 6) + 0.0 for value in values]
