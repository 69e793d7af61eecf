"""Decompress pixels in a subprocess, as bad data can make a codec crash, hang or exhaust memory."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options, get_expected_length

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.files import read_header
from dicom_io.reading.header import frame_count

MAX_DECODED_BYTES = 1 << 30
# The subprocess's time and memory limits. JPEG 2000, the slowest codec, needs a tenth of the time.
_BASE_S, _S_PER_MB = 30, 2
_BASE_BYTES, _FRAME_COPIES = 1 << 29, 16

UNDECODABLE = "The pixel data cannot be decoded. Export the scan again, uncompressed."
SYNTAXES = (
    uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLossless, uid.JPEGLosslessSV1,
    uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless, uid.JPEG2000,
)  # fmt: skip


def decoded_size(header: Dataset) -> int:
    """Return the size of the decoded pixels in bytes. Raise UnreadableError if over the limit."""
    if (size := get_expected_length(header)) > MAX_DECODED_BYTES:
        raise UnreadableError(
            ReasonCode.TOO_LARGE,
            f"The decoded scan is larger than the limit of {MAX_DECODED_BYTES >> 20} MB.",
        )
    return size


def decompress(path: Path, header: Dataset) -> Dataset:
    """Return the whole object with uncompressed pixels, under its original SOP Instance UID."""
    size = decoded_size(header)
    max_bytes = _BASE_BYTES + _FRAME_COPIES * size // frame_count(header)
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__, path, str(max_bytes)],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a codec's messages may quote patient data
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            timeout=_BASE_S + _S_PER_MB * (size >> 20),
        )
    except subprocess.TimeoutExpired as error:
        raise UnreadableError(ReasonCode.UNDECODABLE, UNDECODABLE) from error
    if -process.returncode in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        raise InterruptedError(errno.EINTR, "the decoder was stopped")  # the scan is not at fault
    if process.returncode:
        raise UnreadableError(ReasonCode.UNDECODABLE, UNDECODABLE)
    pixels, _, attributes = process.stdout.rpartition(b"\n")
    dataset = read_header(path)
    dataset.update(json.loads(attributes))
    dataset.add_new("PixelData", "OB" if dataset.BitsAllocated <= 8 else "OW", pixels)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def _main(path: str, max_bytes: str) -> None:
    """Run as the subprocess: write each frame, and then a line of the attributes that changed."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold patient data
    resource.setrlimit(resource.RLIMIT_DATA, (int(max_bytes),) * 2)
    header, count, written = read_header(Path(path)), 0, 0
    decoder = get_decoder(header.file_meta.TransferSyntaxUID)
    pixels = header.get_item("PixelData", keep_deferred=True)
    assert isinstance(pixels, RawDataElement)
    with Path(path).open("rb") as file:
        file.seek(pixels.value_tell)
        options = as_pixel_options(header, pixel_keyword="PixelData")
        for frame, properties in decoder.iter_array(file, **options):
            count, described = count + 1, properties
            written += sys.stdout.buffer.write(frame.tobytes())
            if count > frame_count(header) or written > 2 * decoded_size(header):
                sys.exit(1)
    changed = {"PhotometricInterpretation": described["photometric_interpretation"]}
    changed["NumberOfFrames"] = count
    if header.SamplesPerPixel > 1:
        changed["PlanarConfiguration"] = described["planar_configuration"]
    sys.stdout.buffer.write(bytes(written % 2) + b"\n" + json.dumps(changed).encode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
