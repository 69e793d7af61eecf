"""Configure pynetdicom for the whole process, as SCU and SCP.

This replaces names in pynetdicom's modules, so its version is pinned and each change has a test.
"""

import time
from io import BytesIO
from types import SimpleNamespace

from pydicom import Dataset
from pynetdicom import _config, association, dimse_messages, dsutils, events, service_class, timer

from dicom_io.network.limits import MAX_MESSAGE_BYTES
from dicom_io.reading.inflating import InflatingStream
from dicom_io.reading.limits import Counts
from dicom_io.reading.structure import Walk

# The largest message is a request for storage commitment, with an item for each of 10,000 objects.
MAX_IN_MESSAGE = Counts(items=12_000, elements=60_000, text_values=60_000, numbers=60_000)
_MAX_UID_LENGTH = 256


def configure_pynetdicom() -> None:
    """Turn off its logging of messages, allow over-long UIDs, and limit what it parses.

    By default such a UID aborts the association, which blocks the sender's queue.
    """
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    _config.VALIDATORS["UI"] = lambda uid: (0 < len(uid) <= _MAX_UID_LENGTH, "is empty or too long")
    for module in (association, dimse_messages, events, service_class):
        vars(module)["decode"] = decode_message
    # Its timers read the wall clock, where a step would abort or prolong every association.
    vars(timer)["time"] = SimpleNamespace(time=time.monotonic)


def decode_message(
    encoded: BytesIO, is_implicit_vr: bool, is_little_endian: bool, deflated: bool = False
) -> Dataset:
    """Decode a command set or a data set in memory. Raise UnreadableError if it exceeds a limit."""
    if deflated:
        encoded.seek(0)
        encoded = BytesIO(InflatingStream(encoded, MAX_MESSAGE_BYTES).read(MAX_MESSAGE_BYTES + 1))
    size = len(encoded.getvalue())
    Walk(encoded, size, MAX_IN_MESSAGE, little_endian=is_little_endian).data_set(0, lambda _: None)
    return dsutils.decode(encoded, is_implicit_vr, is_little_endian)
