"""The form of an input: a byte for its target, a byte of flags, and a payload."""

from enum import IntEnum, IntFlag
from struct import error as StructError  # noqa: N812

from pydicom import uid

from tests.support.encoding import decode, deflate, encode


class Target(IntEnum):
    SCAN = 0  # a data set, as it is received and analysed
    NEIGHBOR = 1  # a data set, as another object in a scan's study
    FILE = 2  # a whole file
    MESSAGE = 3  # the data set of a storage commitment message or of a C-FIND response
    CONNECTION = 4  # the bytes that a peer sends on an association
    VOL = 5  # a .vol file
    HANDSHAKE = 6  # the bytes that a peer sends on a new connection


class Flag(IntFlag):
    IMPLICIT = 1
    UNDEFINED = 2  # sequences and items have undefined lengths
    DEFLATED = 4
    JPEG_2000 = 8
    SEG = 16  # a SEG and an SR are built too, which is slow
    ON_DISK = 32  # small values are left on disk, as large ones are
    CORRECTED = 64  # an administrator has corrected its patient and its eye


def join(target, flags, payload):
    return bytes([target, flags]) + payload


def split(data):
    target, flags = data[:2].ljust(2, b"\0")
    return Target(target % len(Target)), Flag(flags % 128), data[2:]


def try_decode(payload):
    """The payload's elements, or None if it is not well-formed Explicit VR."""
    try:
        return decode(payload)
    except (ValueError, StructError, RecursionError):
        return None


def encoded(flags, payload):
    """Return the data set that the flags make of a payload, and its transfer syntax."""
    if flags & (Flag.IMPLICIT | Flag.UNDEFINED) and (elements := try_decode(payload)):
        payload = encode(elements, Flag.IMPLICIT in flags, Flag.UNDEFINED in flags)
    if Flag.DEFLATED in flags:
        return deflate(payload), uid.DeflatedExplicitVRLittleEndian
    if Flag.JPEG_2000 in flags:
        return payload, uid.JPEG2000Lossless
    return payload, uid.ImplicitVRLittleEndian if flags & 1 else uid.ExplicitVRLittleEndian
