"""Write a deflated data set in constant memory. pydicom encodes all of it before it deflates."""

from contextlib import ExitStack
from io import RawIOBase
from os import PathLike
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.filebase import DicomIO
from pydicom.filewriter import write_dataset, write_file_meta_info
from zlib_ng import zlib_ng

_PREAMBLE = bytes(128) + b"DICM"


class DeflatingDataset(Dataset):
    """A data set that, if its transfer syntax is deflated, is compressed as it is saved."""

    def save_as(self, filename: Any, /, *args: Any, **options: Any) -> None:
        if not self.file_meta.TransferSyntaxUID.is_deflated:
            super().save_as(filename, *args, **options)
            return
        with ExitStack() as stack:
            is_path = isinstance(filename, str | PathLike)
            file = stack.enter_context(Path(filename).open("wb")) if is_path else filename
            file.write(_PREAMBLE)
            write_file_meta_info(DicomIO(file), self.file_meta)
            stream = DicomIO(deflater := _Deflater(file))
            stream.is_implicit_VR, stream.is_little_endian = False, True
            write_dataset(stream, self)
            deflater.finish()


class _Deflater(RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file, self._compressor = file, zlib_ng.compressobj(5, wbits=-zlib_ng.MAX_WBITS)
        self._taken = self._written = 0

    def tell(self) -> int:
        return self._taken

    def write(self, data: Any, /) -> int:
        self._written += self._file.write(self._compressor.compress(data))
        self._taken += len(data)
        return len(data)

    def finish(self) -> None:
        """Write the rest of the stream, padded to an even length."""
        self._written += self._file.write(self._compressor.flush())
        self._file.write(bytes(self._written % 2))
