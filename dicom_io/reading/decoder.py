"""Decompress pixels in a subprocess, as bad data can make a codec crash, hang or exhaust memory."""

import errno
import os
import resource
import signal
import subprocess
import sys
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pydicom.pixels.utils import get_expected_length

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.files import read_header

MAX_DECODED_BYTES = 1 << 30
# The subprocess's time and memory limits. JPEG 2000, the slowest codec, needs a tenth of the time.
_BASE_S, _S_PER_MB = 30, 2
_BASE_BYTES, _COPIES = 1 << 30, 6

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
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__, path, str(_BASE_BYTES + _COPIES * size)],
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
    return dcmread(BytesIO(process.stdout), force=True)


def _main(path: str, max_bytes: str) -> None:
    """Run as the subprocess: write the decompressed object to standard output."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold patient data
    resource.setrlimit(resource.RLIMIT_DATA, (int(max_bytes),) * 2)
    dataset, buffer = read_header(Path(path)), BytesIO()
    dataset.decompress(generate_instance_uid=False)
    dataset.save_as(buffer)
    sys.stdout.buffer.write(buffer.getbuffer())


if __name__ == "__main__":
    _main(*sys.argv[1:])
