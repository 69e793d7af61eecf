"""The invariants of a fault run, during and after it, derived from what the devices sent."""

from collections import Counter
from contextlib import suppress
from io import BytesIO
from threading import Event, Thread

from pydicom import dcmread
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from tests.faults.devices import NAME
from tests.support.queries import audit
from worker.audit.ledger_counts import read_ledger
from worker.db.tables import Attempt, Result, Scan
from worker.trail.verifying import verify

_SEG, _SR, _PDF, _COMPARISON = 9001, 9002, 9003, 9004  # Series Numbers
_MEASURED = [_SEG, _SR, _PDF]
_EXPECTED = {
    "right": _MEASURED,
    "left": _MEASURED,
    "noise": [_SR],
    "photograph": [],
    "unreadable": [],
}
_STATES = {"photograph": "skipped", "unreadable": "failed"}
_SERVICE_FILES = {"octopacs.sqlite", "broker.sqlite", "listener.lock", "deleting.lock"}


class Monitor(Thread):
    """Checks five times a second that the ledger balances and no acknowledged scan is lost."""

    def __init__(self, database, devices):
        super().__init__(daemon=True)
        self.checks, self.violations, self.ledger, self.queued = 0, {}, None, 0
        self._database, self._devices, self.off = database, devices, Event()
        self.start()

    def run(self):
        while not self.off.wait(0.2):
            with suppress(SQLAlchemyError):
                self.check()

    def check(self):
        acknowledged = {each.dataset.SOPInstanceUID for each in list(self._devices.acknowledged)}
        with self._database.begin() as session:
            ledger, known = (
                read_ledger(session),
                set(session.scalars(select(Scan.sop_instance_uid))),
            )
            self.queued = session.scalar(select(func.count()).where(Scan.state == "queued"))
        self.checks, self.ledger = self.checks + 1, ledger
        if not ledger.balances:
            self.violations.setdefault("the ledger did not balance", str(ledger))
        if lost := acknowledged - known:
            self.violations.setdefault("acknowledged, and not on record", len(lost))


def check_database(hospital, exams, conflicts):
    with hospital.database.begin() as session:
        scans, results = session.scalars(select(Scan)).all(), session.scalars(select(Result)).all()
        attempts = session.scalar(select(func.count(Attempt.id)))
    by_uid = {each.sop_instance_uid: each for each in scans if not each.conflicts_with}
    made = Counter(each.scan_id for each in results)
    rows = [(exam, by_uid.get(exam.dataset.SOPInstanceUID)) for exam in exams]
    done = {"attempt": attempts, "result": len(results), "receipt": len(scans)}
    events = (
        e
        for e in audit(hospital.database, "trail", action=list(done))
        if "again" not in e["detail"]
    )
    in_trail = Counter(each["action"] for each in events)
    kept = [dcmread(hospital.data / each.path) for each in scans if each.conflicts_with]
    recorded = {each.path for each in scans} | {p for each in results for p in each.files.values()}
    files = {str(each.relative_to(hospital.data)) for each in hospital.data.rglob("*.*")}
    files |= {str(each.relative_to(hospital.data)) for each in hospital.data.glob("incoming/*")}
    return {
        "scans without a row": sum(scan is None for _, scan in rows),
        "rows without a scan": len(by_uid) - len(exams),
        "scans in the wrong state": sum(
            scan.state != _STATES.get(exam.kind, "analyzed") for exam, scan in rows if scan
        ),
        "scans without exactly one result": sum(made[scan.id] != 1 for _, scan in rows if scan),
        "conflicts that were not kept once": sorted(each.get("ImageComments", "") for each in kept)
        != sorted(each.dataset.ImageComments for each in conflicts),
        "faults in the trail": verify(hospital.database).faults,
        "deeds that the trail lacks or doubles": in_trail != done,
        "missing files": sorted(recorded - files),
        "orphan files": sorted(files - recorded - _SERVICE_FILES),
        "a patient in the log": NAME.lower() in hospital.log.read_text().lower(),
    }


def check_pacs(pacs, exams, data):
    """Return the number of objects in the PACS, and the violations."""
    sources, found, expected, altered = {}, Counter(), Counter(), 0
    for name in pacs.ask("/instances"):
        each = dcmread(BytesIO(pacs.get(f"/instances/{name}/file")))
        number = each.SeriesNumber if each.Manufacturer == "octopacs" else "source"
        found[each.PatientID if number == _COMPARISON else each.StudyInstanceUID, number] += 1
        if number == "source":
            sources[each.SOPInstanceUID] = each.PixelData, "ImageComments" in each
        else:
            altered += each != dcmread(data / f"results/{each.SOPInstanceUID}.dcm")
    for exam in exams:
        expected.update(
            (exam.dataset.StudyInstanceUID, k) for k in ["source", *_EXPECTED[exam.kind]]
        )
        expected[exam.dataset.PatientID, _COMPARISON] += exam.kind == "left"
    return found.total(), {
        "missing from the PACS": (expected - found).total(),
        "duplicates in the PACS": (found - expected).total(),
        "results altered in the PACS": altered,
        "altered in the PACS": sum(
            sources.get(exam.dataset.SOPInstanceUID, own) != own
            for exam in exams
            for own in [(exam.dataset.PixelData, "ImageComments" in exam.dataset)]
        ),
    }
