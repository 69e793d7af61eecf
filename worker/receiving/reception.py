"""Wire the DICOM listener's handlers to the database and the spool."""

from dicom_io.network.callers import Caller, NotAllowedError
from dicom_io.network.commitment import Committing, Report, Request
from dicom_io.network.listener import Listener
from dicom_io.network.storing import Storing
from worker.db.engine import Database
from worker.delivery.committing import take_request
from worker.delivery.confirming import take_report
from worker.receiving.intake import Intake, refusing_without_database
from worker.receiving.refusals import Refusals
from worker.settings.model import Settings
from worker.storage.spool import Spool


class Reception:
    """Builds the listener, with its handlers for C-STORE, storage commitment and refusals."""

    def __init__(self, settings: Settings, database: Database, spool: Spool) -> None:
        intake = Intake(settings, database, spool)
        self._database, self.admission = database, intake.admission
        self.refusals = Refusals(database)
        self.listener = Listener(
            settings.listener.ae_title,
            Storing(spool.incoming, intake.keep, self.refusals.note),
            Committing(self._on_request, self._on_report, self.refusals.note),
            self.admission.admit,
            self.admission.knows,
        )

    def _on_request(self, caller: Caller, request: Request) -> None:
        sender = self.admission.sender(caller)
        if not (sender and sender.port):
            raise NotAllowedError("The caller's [[senders]] entry has no port to report to.")
        with refusing_without_database(), self._database.begin() as session:
            take_request(session, sender, request)

    def _on_report(self, caller: Caller, report: Report) -> None:
        if not (destinations := self.admission.destinations(caller)):
            raise NotAllowedError("No destination has the caller's AE title and address.")
        with refusing_without_database():
            take_report(self._database, destinations, report)
