"""Correct whose a scan is, or which eye it shows, and undo that. No source file is altered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from pydantic import BaseModel, Field
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from ai.core.eye_match import EyeMatch
from worker.admin.refilings import CorrectionRequest, Refiling, Snapshot
from worker.audit.formats import printable
from worker.core.enums import CorrectionKind, IdentityDoubt, ScanState
from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import Correction, Neuritis, Result, Scan, VesselMatch
from worker.patients.filing import Filing, refile
from worker.patients.lookup import describe_record
from worker.queue.claims import requeue, study_is_retained
from worker.results.impact import Impact, find_impact, paired_with
from worker.results.invalidation import Invalidation, replace_reports
from worker.storage.reconciliation import reconcile_files
from worker.storage.spool import Spool, StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import actor_of, record_event


class WithdrawnObject(BaseModel, from_attributes=True):
    """An object to delete by hand from a PACS that ignores rejection notes."""

    destination: str
    kind: str
    sop_instance_uid: str


class CorrectionOutcome(BaseModel, frozen=True):
    """What a correction has changed or, in a preview, would change."""

    correction: int | None = Field(description="Its number, for an undo. Null in a preview.")
    scans: list[int] = Field(description="Scans whose filing it changes or confirms.")
    changes: list[str] = Field(description="A sentence for each change of patient or eye.")
    analyzed_again: list[int] = Field(description="Scans that get new reports.")
    recalled: list[int] = Field(description="Deleted scans to fetch from a PACS for new reports.")
    taken_back: list[WithdrawnObject] = Field(description="Objects that a rejection note cites.")

    def sentences(self) -> list[str]:
        lists = {
            "Scans that get new reports": self.analyzed_again,
            "Deleted scans to fetch from a PACS, for new reports": self.recalled,
        }
        listed = [f"{label}: {', '.join(map(str, e))}." for label, e in lists.items() if e]
        rejected = [f"Objects to reject in a PACS: {len(self.taken_back)}."] * bool(self.taken_back)
        return [*self.changes, *(listed or ["No report changes."]), *rejected]


class _PreviewError(Exception):
    """Rolls back a preview's transaction, and carries its outcome."""


@dataclass(frozen=True)
class Corrector:
    """Makes and undoes corrections. With `preview`, it reports the outcome and changes nothing."""

    database: Database
    spool: Spool
    preview: bool

    def correct(self, request: CorrectionRequest) -> CorrectionOutcome:
        def step(session: Session, staged: StagedFiles | None) -> CorrectionOutcome:
            before = Refiling(session, request).apply()
            row = Correction(
                kind=request.kind,
                made_at=now(session),
                made_by=actor_of(session).name,
                reason=printable(request.reason),
                scans=sorted(before.scans),
                before=before.model_dump(mode="json"),
            )
            session.add(row)
            return _settle(session, row, before, staged)

        return self._run(step)

    def undo(self, number: int, reason: str) -> CorrectionOutcome:
        def step(session: Session, staged: StagedFiles | None) -> CorrectionOutcome:
            row = _undoable(session, number)
            before = _restore(session, Snapshot.model_validate(row.before))
            row.undone_at, row.undone_by = now(session), actor_of(session).name
            row.undo_reason = printable(reason)
            return _settle(session, row, before, staged)

        return self._run(step)

    def _run(
        self, step: Callable[[Session, StagedFiles | None], CorrectionOutcome]
    ) -> CorrectionOutcome:
        staged = StagedFiles(self.spool, 0)

        def locked(session: Session) -> CorrectionOutcome:
            acquire_lock(session, LockKind.PATIENT)
            if self.preview:
                raise _PreviewError(step(session, None).model_copy(update={"correction": None}))
            return step(session, staged)

        try:
            return staged.transact(self.database, locked)
        except _PreviewError as preview:
            outcome: CorrectionOutcome = preview.args[0]
            return outcome
        finally:
            reconcile_files(self.database, self.spool, staged.marks, ours=True)


def _undoable(session: Session, number: int) -> Correction:
    if (row := session.get(Correction, number)) is None:
        raise UserError(f"There is no correction {number}: see `octopacs audit corrections`.")
    if row.undone_at:
        raise UserError(f"Correction {number} is already undone.")
    if row.before is None:
        raise UserError(f"Correction {number} cannot be undone: one of its patients was erased.")
    later = select(Correction).where(Correction.id > number, Correction.undone_at.is_(None))
    for each in session.scalars(later.order_by(Correction.id.desc())):
        if set(each.scans) & set(row.scans):
            raise UserError(f"Correction {each.id} has changed the same scans: undo that first.")
    return row


def _restore(session: Session, saved: Snapshot) -> Snapshot:
    """Put back what a correction replaced, and return what stood in its place."""
    replaced = Snapshot(matches=saved.matches)
    for number, filing in saved.scans.items():
        scan = session.get_one(Scan, number)
        replaced.scans[number] = Filing.of(scan)
        filing.write_to(scan)
    for number, record in saved.neuritis.items():
        session.execute(update(Neuritis).filter_by(id=number).values(record_id=record))
    for one, other in saved.matches:
        match = update(VesselMatch).filter_by(scan_id=one, other_id=other)
        session.execute(match.values(verdict=EyeMatch.DIFFERENT))
    return replaced


def _settle(
    session: Session, row: Correction, before: Snapshot, staged: StagedFiles | None
) -> CorrectionOutcome:
    """Apply the identity rule again, replace the affected reports, and log the correction."""
    records = {each.record_id for each in before.scans.values()}
    touched = Scan.record_id.in_(records) | Scan.id.in_(before.scans)
    keys = session.execute(
        select(Scan.patient_id, Scan.patient_id_issuer).where(touched).distinct()
    )
    stated = [(each.who.patient_id, each.who.issuer) for each in before.scans.values()]
    was = refile(session, [*stated, *((one, other) for one, other in keys)]) | before.scans
    scans = session.scalars(select(Scan).where(Scan.id.in_(was)).order_by(Scan.id)).all()
    turned = [each.id for each in scans if each.corrected_eye != was[each.id].corrected_eye]
    impact = find_impact(session, was, turned)
    if row.kind == CorrectionKind.SAME_EYE:
        _add_rematched(session, impact, row)
    if staged:
        staged.scan_id = row.scans[0]
    done = replace_reports(session, impact, staged)
    turned = _analyze_as_other_eye(session, turned)
    session.flush()
    affected = {*was, *done.redone, *done.left}
    undone = True if row.undone_at else None
    record_event(session, Action.CORRECTION, affected, number=row.id, kind=row.kind, undone=undone)
    return _outcome(row, _describe(session, row, scans, was), done, turned)


def _add_rematched(session: Session, impact: Impact, row: Correction) -> None:
    """Add the reports that an overruled vessel mismatch, or its undo, changes: all of the eye's
    but its first visit's.
    """
    scan = session.get_one(Scan, row.scans[0])
    results = select(Result).join(Result.scan).where(Scan.record_id == scan.record_id)
    eyes = select(Result.eye).where(Result.scan_id == scan.id, Result.feeds_trends())
    found = session.scalars(results.where(Result.feeds_trends(), Result.eye.in_(eyes)))
    times = {e.scan_id: str(e.acquisition.taken) for e in found if e.acquisition}
    later = {number for number, taken in times.items() if taken > min(times.values())}
    if row.undone_at:
        impact.wrong_trend |= later
        impact.wrong_fellow |= paired_with(session, later)
    else:
        impact.incomplete |= later


def _analyze_as_other_eye(session: Session, scan_ids: list[int]) -> list[int]:
    in_use = Scan.id.in_(scan_ids) & (Scan.state != ScanState.WITHDRAWN)
    if deleted := session.scalar(select(Scan.id).where(in_use, ~study_is_retained())):
        raise UserError(
            f"Retention has deleted the study of scan {deleted}: `octopacs reprocess {deleted}` "
            "fetches it from the PACS. Then change its eye."
        )
    session.execute(update(Scan).where(in_use).values(amends_history=True))
    return requeue(session, in_use)


def _describe(
    session: Session, row: Correction, scans: Sequence[Scan], was: dict[int, Filing]
) -> list[str]:
    """Say what changes for each scan, in one sentence for all that change alike."""
    changes: dict[str, list[int]] = {}
    describe = cache(partial(describe_record, session))
    for scan in scans:
        before, change = was[scan.id], None
        if scan.doubt == IdentityDoubt.UNPLACED != before.doubt:
            change = "could be of more than one person, and so compared with nothing"
        elif scan.record_id != before.record_id:
            change = f"from record {before.record_id} to {describe(scan.record_id)}"
        elif scan.corrected_eye != before.corrected_eye:
            eye = scan.corrected_eye
            change = (
                f"analysed as the {eye.name.lower()} eye" if eye else "analysed as its header says"
            )
        elif row.kind == CorrectionKind.SAME_EYE:
            change = "apart again" if row.undone_at else "one eye, although the vessels differ"
        elif scan.doubt != before.doubt:
            change = f"{'in doubt' if scan.doubt else 'confirmed'} in {describe(scan.record_id)}"
        if change:
            changes.setdefault(change, []).append(scan.id)
    return [
        f"Scan{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}: {change}."
        for change, numbers in changes.items()
    ]


def _outcome(
    row: Correction, changes: list[str], done: Invalidation, turned: list[int]
) -> CorrectionOutcome:
    return CorrectionOutcome(
        correction=row.id,
        scans=row.scans,
        changes=changes,
        analyzed_again=sorted({*done.redone, *turned}),
        recalled=done.left,
        taken_back=[WithdrawnObject.model_validate(each) for each in done.taken_back],
    )
