"""Walk an encoded data set and enforce the limits on it, before pydicom parses any of it.

pydicom has no limits, and spends about 30 µs and 1 kB on an item of 8 bytes. This walk builds no
objects. It tolerates the same faults as pydicom, so that it counts all that pydicom would build.
"""

from collections.abc import Callable
from contextlib import suppress
from struct import Struct
from typing import NamedTuple

from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from dicom_io.reading import limits
from dicom_io.reading.inflating import Stream
from dicom_io.reading.limits import Counts, too_large, truncated
from dicom_io.reading.value_types import (
    NUMBER_BYTES,
    SHORT_TEXT,
    SPLIT_TEXT,
    implied_vr,
    is_private_creator,
    standard_vr,
)

UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_LONG_VRS = frozenset(each.value for each in EXPLICIT_VR_LENGTH_32)
_CHUNK = 1 << 16
_MAX_CREATOR_BYTES = 256


class Element(NamedTuple):
    """Where a top-level element's value lies, and how it is encoded."""

    tag: int
    vr: str | None  # None in Implicit VR
    length: int  # as stated
    start: int
    size: int  # the bytes that are there, without any delimiter
    is_implicit: bool
    is_sequence: bool


class _CutShortError(Exception):
    """The bytes end inside the header of an element or of an item."""


class Walk:
    """One pass over a stream of `end` bytes or fewer, which counts the parts of its data sets."""

    def __init__(self, stream: Stream, end: int, most: Counts, *, little_endian: bool) -> None:
        self._seek, self._read, self._end, self._most = stream.seek, stream.read, end, most
        self._items = self._elements = self._text_values = self._numbers = 0
        order = "<" if little_endian else ">"
        self._implicit, self._explicit, self._length = (
            Struct(order + fields).unpack for fields in ("HHL", "HH2sH", "L")
        )
        self._item_tag, self._delimiter = (
            Struct(order + "HH").pack(*divmod(tag, 1 << 16)) for tag in (_ITEM, _SEQUENCE_END)
        )

    @property
    def counts(self) -> Counts:
        return Counts(self._items, self._elements, self._text_values, self._numbers)

    def data_set(self, at: int, found: Callable[[Element], None], group: int | None = None) -> int:
        """Walk the data set at `at`, or its leading `group`, and return the position after it.

        Call `found` with each top-level element. Raise UnreadableError if a limit is exceeded, or
        if a value of undefined length does not end.
        """
        try:
            at = self._data_set(at, self._end, self._end, False, 0, found, group)
        except _CutShortError:
            raise truncated() from None
        self._check_counts()
        return at

    def _data_set(
        self,
        at: int,
        stop: int,
        end: int,
        implicit: bool,
        depth: int,
        found: Callable[[Element], None] | None = None,
        only_group: int | None = None,
    ) -> int:
        """Walk the elements that start before `stop`. The last may run on as far as `end`."""
        creators: dict[int, str] = {}
        first = at
        while at < stop:
            self._seek(at)
            if at + 8 > end or len(head := self._read(8)) < 8:
                return min(self._seek(at + 8), end)
            if at == first:  # the first element shows the encoding, whatever is declared
                implicit = implicit or not (head[4:6].isalpha() and head[4:6].isupper())
            if only_group is not None and self._implicit(head)[0] != only_group:
                break
            tag, vr, length, start = self._element_header(head, at + 8, end, implicit)
            if tag == _ITEM_END:
                self._elements -= 1  # a delimiter is not an element
                return start
            if length == UNDEFINED_LENGTH:
                is_sequence = self._is_sequence(tag, vr, start)
                at = self._delimited(start, end, implicit, depth, is_sequence)
                size = at - start - 8
            else:
                size = min(length, end - start)
                kind = vr if vr and vr != "UN" else implied_vr(tag, vr, size, creators)
                if tag & 0x10000 and is_private_creator(tag):
                    creators[tag] = self._creator(length)
                at = self._value(kind, start, start + size, implicit, depth)
                is_sequence, size = kind == "SQ", at - start
            if size > limits.MAX_TEXT_BYTES:
                _check_size(tag, size)
            if found:
                found(Element(tag, vr, length, start, size, implicit, is_sequence))
        return at

    def _element_header(
        self, head: bytes, at: int, end: int, implicit: bool
    ) -> tuple[int, str | None, int, int]:
        """Return an element's tag, VR and length, and the position of its value."""
        self._elements += 1
        if not self._elements & 0xFF:
            self._check_counts()
        group, number, letters, length = self._explicit(head)
        if implicit or not b"AA" <= letters <= b"ZZ":
            return group << 16 | number, None, self._implicit(head)[2], at
        if (vr := letters.decode("latin-1")) not in _LONG_VRS:
            return group << 16 | number, vr, length, at
        if at + 4 > end or len(long_length := self._read(4)) < 4:
            raise _CutShortError
        return group << 16 | number, vr, self._length(long_length)[0], at + 4

    def _creator(self, length: int) -> str:
        return self._read(min(length, _MAX_CREATOR_BYTES)).decode("latin-1").rstrip("\0 ")

    def _value(self, vr: str, at: int, end: int, implicit: bool, depth: int) -> int:
        """Count what lies in a value of defined length, and return the position after it."""
        if vr in SPLIT_TEXT:
            self._seek(at)
            self._text_values += 1
            while at < end and (text := self._read(min(end - at, _CHUNK))):
                self._text_values += text.count(b"\\")
                at += len(text)
            return at
        if vr == "SQ":
            # Damage in here does no harm until the sequence is read, and most never are.
            with suppress(_CutShortError):
                self._sequence(at, end, end, implicit, depth + 1)
        end = self._seek(end)
        if vr in NUMBER_BYTES:
            self._numbers += (end - at) // NUMBER_BYTES[vr]
        return end

    def _is_sequence(self, tag: int, vr: str | None, at: int) -> bool:
        """Whether a value of undefined length is a sequence, and not encapsulated data."""
        if vr := vr or (None if tag & 0x10000 else standard_vr(tag)):
            return vr in ("SQ", "UN")
        return self._read(4) == self._item_tag

    def _delimited(self, at: int, end: int, implicit: bool, depth: int, is_sequence: bool) -> int:
        """Walk a value of undefined length, and return the position after its delimiter."""
        if is_sequence:
            return self._sequence(at, end + 1, end, implicit, depth + 1)
        start = at
        with suppress(_CutShortError):
            while (header := self._item_header(at, end))[0] == _ITEM:
                at += 8 + header[1]
            if header[0] == _SEQUENCE_END:
                return at + 8
        return self._find_delimiter(start, end)

    def _sequence(self, at: int, stop: int, end: int, implicit: bool, depth: int) -> int:
        if depth > limits.MAX_DEPTH:
            raise too_large(f"nests sequences past the limit of {limits.MAX_DEPTH} levels")
        while at < stop:
            tag, length = self._item_header(at, end)
            at += 8
            if tag == _SEQUENCE_END:
                break
            if length:
                at = self._data_set(at, at + length, end, implicit, depth)
        return at

    def _item_header(self, at: int, end: int) -> tuple[int, int]:
        self._seek(at)
        if at + 8 > end or len(head := self._read(8)) < 8:
            raise _CutShortError
        group, number, length = self._implicit(head)
        if (tag := group << 16 | number) != _SEQUENCE_END:
            self._items += 1
            if self._items > self._most.items:
                self._check_counts()
        return tag, length

    def _find_delimiter(self, at: int, end: int) -> int:
        """Search a value that is not made of fragments for its end."""
        count = 16  # it grows, so that a short value costs a short read
        while True:
            self._seek(at)
            chunk = self._read(max(0, min(count, end - at)))
            if (index := chunk.find(self._delimiter)) >= 0:
                return at + index + 8
            if len(chunk) < count:
                raise truncated()
            at, count = at + count - 3, min(2 * count, _CHUNK)

    def _check_counts(self) -> None:
        for name, count in vars(self.counts).items():
            if count > (most := getattr(self._most, name)):
                raise too_large(f"has more {name.replace('_', ' ')} than the limit of {most:,}")


def _check_size(tag: int, size: int) -> None:
    """Limit a value by the VR that the standard gives it, since it may state any other."""
    if standard_vr(tag) in SHORT_TEXT:
        raise too_large(f"has a text longer than the limit of {limits.MAX_TEXT_BYTES >> 10} kB")
    if standard_vr(tag) in NUMBER_BYTES and size > limits.MAX_NUMBER_BYTES:
        raise too_large(f"has a list longer than the limit of {limits.MAX_NUMBER_BYTES >> 20} MB")
