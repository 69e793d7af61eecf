"""Open a DICOM file within the limits, and leave its large values on disk until they are used.

pydicom's own deferred reading leaves out deflated files and sequences of undefined length.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.charset import convert_encodings, default_encoding
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import read_preamble
from pydicom.tag import BaseTag, Tag

from dicom_io.reading import limits
from dicom_io.reading.inflating import InflatingStream, Stream
from dicom_io.reading.limits import MAX_IN_OBJECT, Counts, too_large
from dicom_io.reading.structure import UNDEFINED_LENGTH, Element, Walk
from dicom_io.reading.value_types import is_attribute

_MAX_HELD_VALUE_BYTES, _MAX_HELD_BYTES = 1 << 16, 1 << 22  # one value, and all together
_META_GROUP, _COMMAND_GROUP = 2, 0
_PIXEL_DATA, _CHUNK = 0x7FE00010, 1 << 20


class LazyDataset(Dataset):
    """The data set of a file, which must stay in place while a large value may still be used."""

    def __init__(self, path: Path) -> None:
        """Raise UnreadableError if the file exceeds a limit, or its structure is broken."""
        self._path, self._deflated_from = path, None
        self._on_disk: dict[int, Element] = {}
        size = path.stat().st_size
        with path.open("rb") as file:
            preamble, meta = read_preamble(file, force=True), _TopLevel(file, size)
            at = meta.walk(file.tell(), _META_GROUP)
            if meta.on_disk or at > limits.MAX_META_BYTES:
                raise limits.truncated()
            file_meta = FileMetaDataset(meta.elements)
            syntax = file_meta.get("TransferSyntaxUID")
            if syntax == uid.DeflatedExplicitVRLittleEndian:
                self._deflated_from = at
                top = _TopLevel(self._inflate(file), UNDEFINED_LENGTH)
                top.walk(0)
                size = top.stream.seek(limits.MAX_INFLATED_BYTES)  # which stops at the end
            else:
                top = _TopLevel(file, size, little_endian=syntax != uid.ExplicitVRBigEndian)
                top.walk(top.walk(at, _COMMAND_GROUP))
        super().__init__(top.elements)
        self.preamble, self.file_meta, self._on_disk = preamble, file_meta, top.on_disk
        self.size, self.counts = size, top.counts  # the size is inflated, if it is deflated
        is_implicit = syntax == uid.ImplicitVRLittleEndian if syntax else top.is_implicit
        character_set = self.get("SpecificCharacterSet")
        encodings = convert_encodings(character_set) if character_set else default_encoding
        self.set_original_encoding(is_implicit, top.little_endian, encodings)

    def __getitem__(self, key: Any) -> Any:
        """Return an element, which holds its bytes if they cannot be decoded."""
        if self._on_disk and not isinstance(key, slice) and (tag := Tag(key)) in self._on_disk:
            self._load(tag)
        try:
            return super().__getitem__(key)
        except (KeyError, MemoryError):
            raise
        except Exception:  # a damaged value makes the parser raise nearly anything
            raw = self._dict[Tag(key)]
            return DataElement(raw.tag, "OB", raw.value)

    def size_of(self, keyword: str) -> int:
        """Return the bytes in a bulk value, without reading it, or 0 if it is absent."""
        element = self.get_item(keyword, keep_deferred=True)
        if isinstance(element, RawDataElement) and element.value is None:
            return self._on_disk[element.tag].size
        return len(element.value) if element and isinstance(element.value, bytes) else 0

    def chunks_of(self, keyword: str) -> Iterator[bytes]:
        """Yield the bytes of a bulk value, if it is there, without holding them all."""
        element = self.get_item(keyword, keep_deferred=True)
        if not (isinstance(element, RawDataElement) and element.value is None):
            yield self.get(keyword) or b""
            return
        with self._open() as stream:
            stream.seek(element.value_tell)
            for left in range(self.size_of(keyword), 0, -_CHUNK):
                yield stream.read(min(left, _CHUNK))

    def _load(self, wanted: int) -> None:
        """Read a value from the file. As inflating is slow, read others of its kind with it."""
        tags = [wanted]
        if self._deflated_from is not None:
            tags = [tag for tag in self._on_disk if _kind(tag) == _kind(wanted)]
        with self._open() as stream:
            for element in sorted((self._on_disk[tag] for tag in tags), key=lambda e: e.start):
                raw = self._dict.get(BaseTag(element.tag))
                if isinstance(raw, RawDataElement) and raw.value is None:  # not replaced since
                    stream.seek(element.start)
                    self._dict[raw.tag] = raw._replace(value=stream.read(element.size))
                del self._on_disk[element.tag]

    @contextmanager
    def _open(self) -> Iterator[Stream]:
        with self._path.open("rb") as file:
            yield file if self._deflated_from is None else self._inflate(file)

    def _inflate(self, file: BinaryIO) -> Stream:
        file.seek(self._deflated_from or 0)
        return InflatingStream(file, limits.MAX_INFLATED_BYTES)


def _kind(tag: int) -> tuple[bool, bool]:
    """Tell apart the attributes, the pixels and other bulk data, which are used apart."""
    return is_attribute(tag), tag == _PIXEL_DATA


class _TopLevel:
    """Collects a data set's top-level elements, with the values that are small enough to hold."""

    def __init__(self, stream: Stream, end: int, *, little_endian: bool = True) -> None:
        self.stream, self.little_endian = stream, little_endian
        self.elements: dict[BaseTag, Any] = {}
        self.on_disk: dict[int, Element] = {}
        self.is_implicit = False
        self._walk = Walk(stream, end, MAX_IN_OBJECT, little_endian=little_endian)
        self._held_bytes = self._attribute_bytes = 0

    @property
    def counts(self) -> Counts:
        return self._walk.counts

    def walk(self, at: int, group: int | None = None) -> int:
        return self._walk.data_set(at, self._add, group)

    def _add(self, element: Element) -> None:
        tag, vr, length, start, size, self.is_implicit, is_sequence = element
        self._attribute_bytes += size * is_attribute(tag)
        self._check_limits()
        is_large = size > _MAX_HELD_VALUE_BYTES or self._held_bytes + size > _MAX_HELD_BYTES
        # pydicom writes a held value as it is, which is wrong for one that is given another VR.
        is_retyped = length == UNDEFINED_LENGTH and is_sequence and vr != "SQ"
        if is_large or (is_retyped and not self.is_implicit):
            self.on_disk[tag], value = element, None
        else:
            self.on_disk.pop(tag, None)
            self.stream.seek(start)
            value, self._held_bytes = self.stream.read(size), self._held_bytes + size
        key, vr = BaseTag(tag), "SQ" if is_retyped else vr
        self.elements[key] = RawDataElement(
            key, vr, length, value, start, self.is_implicit, self.little_endian
        )

    def _check_limits(self) -> None:
        if len(self.elements) >= (most := limits.MAX_TOP_LEVEL_ELEMENTS):
            raise too_large(f"has more top-level elements than the limit of {most:,}")
        if self._attribute_bytes > (most := limits.MAX_ATTRIBUTE_BYTES):
            raise too_large(f"has more standard attributes than the limit of {most >> 20} MB")
