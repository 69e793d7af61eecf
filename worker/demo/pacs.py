"""A minimal PACS for the demo."""

import socket
from pathlib import Path

from pydicom import Dataset

from dicom_io.network.callers import Caller
from dicom_io.network.listener import Listener
from dicom_io.network.storage_scp import StorageSCP

LOOPBACK = "127.0.0.1"


class DemoPacs:
    """A Storage SCP on a free loopback port, which saves every object in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.files: dict[str, Path] = {}  # by SOP Instance UID
        folder.mkdir()
        self.ae = Listener("PACS", StorageSCP(folder, self._keep)).start(
            LOOPBACK, {self.port: None}
        )

    def _keep(self, arrived: Path, header: Dataset, caller: Caller) -> None:
        modality = "".join(filter(str.isalnum, str(header.get("Modality"))))[:16]
        name = self.folder / f"{len(self.files) + 1:02}-{modality}.dcm"
        self.files[header.SOPInstanceUID] = arrived.replace(name)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
