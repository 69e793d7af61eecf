"""Retrieve one object from a PACS into our own listener, for a back-fill or a recall."""

from collections.abc import Callable
from dataclasses import dataclass

from dicom_io.network import retrieve
from dicom_io.network.errors import SendError
from dicom_io.network.storage_scp import StorageSCP
from worker.core.enums import RetrieveMethod
from worker.receiving.admission import Admission, ExpectedObject
from worker.settings.connections import dicom_peer
from worker.settings.model import Settings
from worker.settings.peers import DicomDestination


@dataclass(frozen=True)
class Retriever:
    """Queries a PACS, and has the listener admit each object that it asks for."""

    settings: Settings
    admission: Admission
    storing: StorageSCP

    def list_study(self, pacs: DicomDestination, study_uid: str) -> list[retrieve.RemoteObject]:
        peer = dicom_peer(self.settings, pacs)
        return retrieve.find_objects(peer, self.settings.listener.ae_title, study_uid)

    def fetch(
        self,
        pacs: DicomDestination,
        wanted: retrieve.RemoteObject,
        method: RetrieveMethod,
        wants_patient: Callable[[str], bool] = lambda _: True,
    ) -> bool:
        """Fetch one object, or raise SendError. Return False if `wants_patient` refused it."""
        peer, calling = dicom_peer(self.settings, pacs), self.settings.listener.ae_title
        expected = ExpectedObject(pacs, wanted.instance_uid, wants_patient)
        self.admission.expected.append(expected)
        try:
            if method == RetrieveMethod.GET:
                retrieve.get(peer, calling, wanted, self.storing)
            else:
                retrieve.move(peer, calling, wanted)
        except SendError:
            if not expected.was_unwanted:
                raise
        finally:
            self.admission.expected.remove(expected)
        return not expected.was_unwanted
