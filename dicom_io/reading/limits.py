"""The limits on an object's size and structure, which bound the time and memory to parse it."""

from dataclasses import dataclass

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError

# The largest cubes in use, 512 x 992 x 512 at 16 bits, take 496 MB.
MAX_BYTES = 1 << 30
MAX_INFLATED_BYTES = 1 << 29  # about a second of inflating, which each reading repeats
MAX_FRAMES = 2048  # four times as many as the densest cube in use
MAX_DEPTH = 32  # an SR nests about 8 deep, and pydicom parses by recursion
MAX_TEXT_BYTES = 1 << 16  # Explicit VR cannot encode a longer value
MAX_NUMBER_BYTES = 1 << 20  # the coordinates of a circle scan take 12 kB
MAX_TOP_LEVEL_ELEMENTS = 20_000  # devices write a few hundred, and all are held in memory
MAX_META_BYTES = 1 << 20  # pydicom reads the file meta whole, and it takes about 200 bytes
MAX_ATTRIBUTE_BYTES = 1 << 27  # all but bulk data and private elements; a cube has 1 MB of them


@dataclass(frozen=True)
class Counts:
    """How many of each part a data set has, or may have, at all depths together."""

    items: int  # of sequences, and fragments of encapsulated pixels
    elements: int
    text_values: int
    numbers: int  # in binary


# A SEG of 10 segments in 2048 B-scans has 170,000 items, 400,000 elements and 350,000 text values.
MAX_IN_OBJECT = Counts(items=200_000, elements=500_000, text_values=1_000_000, numbers=4_000_000)
# A scan's sequences are all parsed, for its geometry. Devices write about 12 items for each frame.
MAX_ITEMS_IN_SCAN = 24 * MAX_FRAMES


def too_large(fault: str) -> UnreadableError:
    """Build the error for an exceeded limit. `fault` is the predicate of "The object"."""
    return UnreadableError(ReasonCode.TOO_LARGE, f"The object {fault}.")


def truncated() -> UnreadableError:
    """Build the error for an object whose encoding cannot be followed to its end."""
    return UnreadableError(
        ReasonCode.DAMAGED, "The object is truncated or damaged. Export or send it again."
    )
