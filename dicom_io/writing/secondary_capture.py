"""Build the Secondary Capture of the segmented B-scans, for viewers that cannot show a SEG."""

from collections.abc import Iterable
from io import BytesIO

from PIL.Image import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from ai.core.anatomy import Eye
from dicom_io.writing.attributes import clean_source, item, new_object, new_series, sop_reference

_SERIES_NUMBER = 9005


def build_capture(header: Dataset, frames: Iterable[Image], eye: Eye) -> Dataset:
    """Encode the overlays in baseline JPEG, which any viewer reads. Raw, they can exceed 100 MB."""
    source, streams = clean_source(header), []
    for frame in frames:
        frame.save(stream := BytesIO(), "JPEG", quality=90, subsampling="4:2:2")
        streams.append(stream.getvalue())
    series = new_series(_SERIES_NUMBER, "overlay", eye)
    capture = new_object(source, uid.MultiFrameTrueColorSecondaryCaptureImageStorage, "OT", series)
    capture.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    ratio = len(streams) * frame.height * frame.width * 3 / sum(map(len, streams))
    capture.update(item(
        ImageType=["DERIVED", "SECONDARY"], ConversionType="WSD", Laterality=eye.value,
        BodyPartExamined="EYE", PatientOrientation="", BurnedInAnnotation="NO",
        SourceImageSequence=[sop_reference(source)],
        DerivationDescription="The B-scans, cropped and stretched, under their segmentation.",
        NumberOfFrames=len(streams), Rows=frame.height, Columns=frame.width, SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422", PlanarConfiguration=0, PixelRepresentation=0,
        BitsAllocated=8, BitsStored=8, HighBit=7, FrameIncrementPointer=Tag("PageNumberVector"),
        PageNumberVector=list(range(1, len(streams) + 1)), LossyImageCompression="01",
        LossyImageCompressionMethod="ISO_10918_1", LossyImageCompressionRatio=f"{ratio:.1f}",
    ))  # fmt: skip
    capture.add_new("PixelData", "OB", encapsulate(streams))
    return capture
