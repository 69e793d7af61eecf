"""A Storage SCP: handle C-STORE on a sender's association, or on our own during a C-GET."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.events import Event

from dicom_io.core.errors import UnreadableError
from dicom_io.network.association import TIMEOUT_S
from dicom_io.network.callers import (
    CANNOT_UNDERSTAND,
    OUT_OF_RESOURCES,
    SUCCESS,
    Caller,
    OnRefusal,
    RefusalError,
    build_status,
    caller_of,
    log_refusal,
)
from dicom_io.network.incoming_file import receive_in_files, take_incoming_file
from dicom_io.network.limits import ConnectionLimits
from dicom_io.reading.files import read_header
from dicom_io.reading.limits import MAX_BYTES

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StorageSCP:
    """Receives each object into `incoming`, checks that it is complete, and passes it to `keep`.

    `keep` must move the file away and make it durable before it returns, as Success is then sent.
    """

    incoming: Path  # on the same file system as the place where `keep` puts files
    keep: Callable[[Path, Dataset, Caller], None]
    refused: OnRefusal = log_refusal
    most_bytes: int = MAX_BYTES
    timeout_s: float = TIMEOUT_S

    @property
    def limits(self) -> ConnectionLimits:
        """The limits that a connection must have for `handlers` to work on it."""
        return ConnectionLimits(self.timeout_s, self.refused, self.incoming, self.most_bytes)

    def handlers(self) -> list[evt.EventHandlerType]:
        receive_in_files()
        return [(evt.EVT_C_STORE, self._on_store)]

    def _on_store(self, event: Event) -> Dataset:
        file, caller = take_incoming_file(event), caller_of(event)
        try:
            if file.error:
                raise file.error
            self.keep(file.path, read_header(file.path), caller)
            return build_status(SUCCESS)
        except RefusalError as error:
            status, reason = error.status, str(error)
        except UnreadableError as error:
            status, reason = CANNOT_UNDERSTAND, str(error)
        except OSError as error:
            status, reason = OUT_OF_RESOURCES, f"The object cannot be written: {error.strerror}."
        except Exception:
            logger.exception("Unexpected error while storing an object from %s.", caller.ae_title)
            status, reason = OUT_OF_RESOURCES, "Internal error."
        finally:
            file.discard()
        self.refused(caller, reason, status)
        return build_status(status, reason)
