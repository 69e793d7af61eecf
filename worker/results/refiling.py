"""Bring a patient ID's records up to date with a scan, and replace the reports that this upsets."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from dicom_io.core.errors import ReadError
from dicom_io.reading.demographics import Demographics
from dicom_io.reading.files import read_header
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import Result, Scan
from worker.patients.filing import PatientKey, refile
from worker.results.impact import find_impact
from worker.results.invalidation import invalidate_results, replace_reports
from worker.storage.integrity import check_file
from worker.storage.reconciliation import commit_staged
from worker.storage.spool import Spool, StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event


def settle_arrival(database: Database, spool: Spool, scan_id: int) -> None:
    """Do what the listener leaves to a scan's job: take back the results of the scan that it
    corrects, if any, and apply the identity rule to its patient ID.
    """
    with database.begin() as session:
        is_live = Result.is_current | Result.reissuing
        corrected = select(Scan.id).filter_by(replaced_by=scan_id)
        outdated = session.scalars(corrected.where(Scan.results.any(is_live))).all()
        involved = [scan_id, *session.scalars(corrected)]
    for each in outdated:
        _transact(database, StagedFiles(spool, each), invalidate_results)
    for each in involved:
        _transact(database, StagedFiles(spool, each), refile_patient)


def complete_demographics(database: Database, root: Path, scan_id: int) -> None:
    """Read a scan's birth date and sex from its header, if its row lacks them. An upgrade cannot
    fill them in for a scan that has no result.
    """
    with database.begin() as session:
        scan = session.get_one(Scan, scan_id)
    if scan.moved or scan.birth_date or scan.sex:
        return
    with suppress(ReadError, FileNotFoundError):
        who = Demographics.of(read_header(root / scan.path))
        if who.birth_date or who.sex:
            check_file(database, root, scan.id, scan.path)
            with database.begin() as session:
                unmoved = update(Scan).filter_by(id=scan_id, moved=False, deleted_at=None)
                session.execute(unmoved.values(birth_date=who.birth_date, sex=who.sex))


def settle_erasure(
    database: Database, spool: Spool, scan_id: int, keys: Collection[PatientKey]
) -> None:
    """Apply the identity rule to an erased patient's IDs, since another person may share one."""
    _transact(database, StagedFiles(spool, scan_id), partial(refile_patient, keys=keys))


def refile_patient(
    session: Session, staged: StagedFiles, keys: Collection[PatientKey] = ()
) -> None:
    """Apply the identity rule to `keys` and the patient ID of the scan `staged.scan_id`, and
    replace the reports of scans that it joins or parts. Run it within `StagedFiles.transact`.
    """
    acquire_lock(session, LockKind.PATIENT)
    scan = session.get_one(Scan, staged.scan_id, populate_existing=True)
    if before := refile(session, [*keys, (scan.patient_id, scan.patient_id_issuer)]):
        done = replace_reports(session, find_impact(session, before), staged)
        record_event(session, Action.REFILING, {*before, *done.redone, *done.left}, after=scan.id)


def _transact(
    database: Database, staged: StagedFiles, step: Callable[[Session, StagedFiles], object]
) -> None:
    commit_staged(database, staged, lambda session: step(session, staged))
