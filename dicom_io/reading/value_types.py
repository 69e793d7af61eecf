"""Tell which value representation (VR) pydicom will give an element, without decoding it."""

from contextlib import suppress
from functools import lru_cache

from pydicom.datadict import dictionary_VR, private_dictionary_VR

# The VRs of text that pydicom splits into an object for each value.
SPLIT_TEXT = frozenset(
    {"AE", "AS", "CS", "DA", "DS", "DT", "IS", "LO", "PN", "SH", "TM", "UC", "UI"}
)
SHORT_TEXT = SPLIT_TEXT - {"UC"} | {"LT", "ST"}  # those whose length has 16 bits in Explicit VR
NUMBER_BYTES = {"US": 2, "SS": 2, "US or SS": 2, "UL": 4, "SL": 4, "FL": 4, "AT": 4, "FD": 8}
NUMBER_BYTES |= {"SV": 8, "UV": 8}
_MAX_RETYPED_UN_BYTES = 0xFFFE  # pydicom leaves a longer standard element of VR UN as it is


def is_private(tag: int) -> bool:
    return bool(tag & 0x10000)


def is_private_creator(tag: int) -> bool:
    return 0x10010 <= tag & 0x1FFFF <= 0x100FF


@lru_cache(1 << 12)
def standard_vr(tag: int) -> str | None:
    """Return the VR that the standard gives a tag, or None if it gives none."""
    with suppress(KeyError):
        return dictionary_VR(tag)
    return "LO" if is_private_creator(tag) else None if tag & 0x1FFFF else "UL"


def is_attribute(tag: int) -> bool:
    """Whether a tag is a standard one that holds text, numbers or a sequence, not bulk data."""
    return (vr := standard_vr(tag)) is not None and "O" not in (vr[0], vr[-2])


def implied_vr(tag: int, stated: str | None, length: int, creators: dict[int, str]) -> str:
    """Return the VR of an element of defined length that states none, or states UN.

    `creators` holds the private creators of its data set, by tag.
    """
    if not is_private(tag):
        is_retyped = stated is None or length <= _MAX_RETYPED_UN_BYTES
        return (is_retyped and standard_vr(tag)) or "UN"
    if creator := creators.get(tag & 0xFFFF0000 | tag >> 8 & 0xFF):
        with suppress(KeyError):
            return private_dictionary_VR(tag, creator)
    return standard_vr(tag) or "UN"
