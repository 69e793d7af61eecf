"""The service in one process, with a stub in place of the neural network."""

from dataclasses import replace

from pydicom import dcmread
from sqlalchemy import select, update

from tests.support.builders import receive
from tests.support.queries import audit
from worker.db.tables import Delivery, Scan
from worker.delivery.sending import DeliverySender
from worker.jobs import runner


class Site:
    """Receives, processes and delivers scans synchronously. It is also the worker's analyzer."""

    architecture = "MDAN-UNet"

    def __init__(self, settings, database, analysis):
        self.settings, self.database, self.analysis = settings, database, analysis
        self.volumes, self.during_analysis, self._found = [], [], None
        self.worker = runner.Runner(settings)
        self.worker._analyzer = self

    @property
    def models(self):
        return self.analysis.findings.models

    def analyze(self, volume, place_grid=None, *review):
        """Run the `during_analysis` callbacks, then return the preset analysis."""
        self.volumes.append(volume)
        while self.during_analysis:
            self.during_analysis.pop()()
        findings = (self._found or self.analysis.findings).model_copy(update={"eye": volume.eye})
        retina = self.analysis.retina if findings.quality.passed else None
        return replace(self.analysis, findings=findings, retina=retina, cube=None)

    def set_findings(self, gcipl=None, irf=0.0, instead=None):
        """Set what later analyses find: these GCIPL and IRF values, or the findings `instead`."""
        self._found = instead or self.analysis.findings.model_copy(deep=True)
        if not instead:
            self._found.thickness_um["GCIPL"]["annulus"], self._found.fluid_nl["IRF"] = gcipl, irf

    def receive(self, scan, **caller):
        receive(self.settings, self.database, scan, **caller)

    def send(self, *objects):
        """Receive each object, and process it before the next arrives."""
        for each in objects:
            self.receive(each)
            self.work()

    def work(self):
        """Process queued scans until none is left."""
        while queued := self.rows(Scan, state="queued"):
            self.worker.run(queued[0].id)
            assert "Unexpected" not in (self.rows(Scan, id=queued[0].id)[0].reason or "")

    def deliver(self):
        for to in self.settings.destinations:
            sender = DeliverySender(to, self.settings, self.database)
            while sender.send_next():
                pass

    def change(self, table, *which, **values):
        """Update the table's rows that match the conditions."""
        with self.database.begin() as session:
            session.execute(update(table).where(*which).values(**values))

    def mark_delivered(self):
        self.change(Delivery, Delivery.state == "pending", state="delivered", tries=1)

    def rows(self, table, **wanted):
        with self.database.begin() as session:
            return session.scalars(select(table).filter_by(**wanted).order_by(table.id)).all()

    def results(self, scan):
        found = audit(self.database, "results")
        return [each for each in found if each["sop_instance_uid"] == scan.SOPInstanceUID]

    def pending(self, kind):
        """The DICOM objects of this kind that await delivery."""
        rows = self.rows(Delivery, kind=kind, state="pending")
        return [dcmread(self.settings.data_dir / each.path) for each in rows]

    def pages(self):
        """The content of each PDF that awaits delivery."""
        return [each.EncapsulatedDocument.strip() for each in self.pending("pdf")]

    def rejected(self):
        """The SOP Instance UIDs that pending rejection notes cite."""
        return sorted(
            item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
            for note in self.pending("rejection")
            for item in note.ContentSequence
        )

    def files(self):
        data = self.settings.data_dir
        return sorted(str(each.relative_to(data)) for each in data.glob("*/*"))
