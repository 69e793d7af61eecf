"""A data set's own bytes, without a file around them."""

from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset


def encoded(dataset: Dataset, *, implicit_vr: bool = False) -> bytes:
    """Little-endian, and without group lengths."""
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = implicit_vr, True
    write_dataset(stream, dataset)
    return stream.getvalue()
