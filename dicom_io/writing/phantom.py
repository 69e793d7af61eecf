"""Write a synthetic volume as the Ophthalmic Tomography object that a device would send."""

from datetime import datetime
from typing import Any

from pydicom import Dataset, FileMetaDataset, uid

from ai.anatomy import Eye
from ai.volume import Volume


def as_tomogram(volume: Volume) -> Dataset:
    """A horizontal raster, inferior first, with columns running to the patient's left."""
    raster, now = volume.raster, datetime.now().astimezone()
    frames = volume.bscans if volume.eye == Eye.RIGHT else volume.bscans[..., ::-1]
    spacing = [round(raster.axial_mm, 6), round(raster.lateral_mm, 6)]
    between_mm = round(raster.between_mm, 6)
    scan = _item(
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        StudyInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        FrameOfReferenceUID=uid.generate_uid(),
        PatientName="Phantom^Synthetic",
        PatientID="PHANTOM",
        StudyDate=f"{now:%Y%m%d}",
        StudyTime=f"{now:%H%M%S}",
        Modality="OPT",
        ImageType=["ORIGINAL", "PRIMARY"],
        SeriesDescription="Synthetic macular cube",
        Manufacturer=volume.manufacturer,
        ManufacturerModelName="Synthetic phantom",
        ImageLaterality=volume.eye.value,
        SharedFunctionalGroupsSequence=[
            _item(
                PixelMeasuresSequence=[_item(PixelSpacing=spacing, SliceThickness=between_mm)],
                PlaneOrientationSequence=[_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
            )
        ],
        PerFrameFunctionalGroupsSequence=[
            _item(
                PlanePositionSequence=[_item(ImagePositionPatient=[0, 0, round(k * between_mm, 6)])]
            )
            for k in range(len(frames))
        ],
    )
    scan.file_meta = FileMetaDataset()
    scan.set_pixel_data(frames, "MONOCHROME2", frames.itemsize * 8)
    return scan


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
