"""Wire the DICOM listener's handlers to the database and the spool."""

from dicom_io.network.callers import Caller, NotAuthorizedError
from dicom_io.network.commitment import CommitmentHandler, Report, Request
from dicom_io.network.listener import Listener
from dicom_io.network.storage_scp import StorageSCP
from worker.db.engine import Database
from worker.delivery.commitment_scp import record_request
from worker.delivery.commitment_scu import record_report
from worker.receiving.intake import Intake, refuse_on_db_error
from worker.receiving.refusals import RefusalRecorder
from worker.settings.model import Settings
from worker.storage.spool import Spool


class Reception:
    """Builds the listener, with its handlers for C-STORE, storage commitment and refusals."""

    def __init__(self, settings: Settings, database: Database, spool: Spool) -> None:
        intake = Intake(settings, database, spool)
        self._database, self.admission = database, intake.admission
        self.refusals = RefusalRecorder(database)
        self.listener = Listener(
            settings.listener.ae_title,
            StorageSCP(spool.incoming, intake.keep, self.refusals.note),
            CommitmentHandler(self._on_request, self._on_report, self.refusals.note),
            self.admission.admit,
            self.admission.knows,
        )

    def _on_request(self, caller: Caller, request: Request) -> None:
        sender = self.admission.sender(caller)
        if not (sender and sender.port):
            raise NotAuthorizedError("The caller's [[senders]] entry has no port to report to.")
        with refuse_on_db_error(), self._database.begin() as session:
            record_request(session, sender, request)

    def _on_report(self, caller: Caller, report: Report) -> None:
        if not (destinations := self.admission.destinations(caller)):
            raise NotAuthorizedError("No destination has the caller's AE title and address.")
        with refuse_on_db_error():
            record_report(self._database, destinations, report)
