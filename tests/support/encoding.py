"""Encode data sets byte by byte, including those that pydicom refuses or is slow to write.

A data set is a list of [tag, VR, value]. A value is bytes, or for a sequence a list of data sets.
"""

import zlib
from struct import pack, unpack_from

from pydicom import uid
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from dicom_io.reading.files import encode_dataset

UNDEFINED = 0xFFFFFFFF
ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD


def head(tag, length, vr=None):
    """The header of an element, in Implicit VR unless it has a `vr`, or of an item."""
    start = pack("<HH", tag >> 16, tag & 0xFFFF)
    if vr is None:
        return start + pack("<L", length)
    if vr in EXPLICIT_VR_LENGTH_32:
        return start + vr.encode() + pack("<HL", 0, length)
    return start + vr.encode("latin-1") + pack("<H", length & 0xFFFF)


def sequence(tag, items, vr="SQ", undefined=False):
    """A sequence of items that are already encoded."""
    if not undefined:
        value = b"".join(head(ITEM, len(each)) + each for each in items)
        return head(tag, len(value), vr) + value
    value = b"".join(head(ITEM, UNDEFINED) + each + head(ITEM_END, 0) for each in items)
    return head(tag, UNDEFINED, vr) + value + head(SEQUENCE_END, 0)


def encode(elements, implicit=False, undefined=False):
    parts = []
    for tag, vr, value in elements:
        stated = None if implicit else vr
        if isinstance(value, list):
            items = [encode(each, implicit or vr == "UN", undefined) for each in value]
            parts.append(sequence(tag, items, stated, undefined))
        else:
            parts.append(head(tag, len(value), stated) + value)
    return b"".join(parts)


def decode(data):
    """Decode Explicit VR Little Endian of defined lengths. Anything else raises an exception."""
    elements, at = [], 0
    while at < len(data):
        group, number, vr, length = unpack_from("<HH2sH", data, at)
        vr, at = vr.decode("ascii"), at + 8
        if vr in EXPLICIT_VR_LENGTH_32:
            (length,), at = unpack_from("<L", data, at), at + 4
        if (at := at + length) > len(data):
            raise ValueError
        value = data[at - length : at]
        elements.append([group << 16 | number, vr, _items(value) if vr == "SQ" else value])
    return elements


def _items(data):
    items, at = [], 0
    while at < len(data):
        (length,) = unpack_from("<L", data, at + 4)
        items.append(decode(data[at + 8 : at + 8 + length]))
        at += 8 + length
    return items


def elements_of(dataset):
    return decode(encode_dataset(dataset))


def deflate(*parts):
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return b"".join(map(deflater.compress, parts)) + deflater.flush()


def as_file(data_set, syntax=uid.ExplicitVRLittleEndian):
    """Put a preamble and file meta before an encoded data set."""
    uids = {0x20002: uid.OphthalmicTomographyImageStorage, 0x20003: "1.2", 0x20010: syntax}
    meta = [[tag, "UI", each.encode() + b"\0" * (len(each) % 2)] for tag, each in uids.items()]
    return bytes(128) + b"DICM" + encode(meta) + data_set
