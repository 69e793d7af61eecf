"""What has happened to one scan, in words."""

from collections.abc import Iterator
from itertools import groupby

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.audit.privacy import TrailEventRow, latest_events
from worker.audit.records import Time, as_hex
from worker.db.tables import Attempt, Delivery, Scan
from worker.trail.actions import Action

KINDS = {
    "source": "Source scan",
    "seg": "Segmentation",
    "sr": "Structured report",
    "pdf": "PDF report",
    "sc": "Overlay pictures",
    "comparison": "Inter-eye report",
    "rejection": "Rejection note",
}
_DEEDS = {
    Action.RECEIPT: "Received again",
    Action.RETRY: "Retried",
    Action.RESEND: "Resent",
    Action.REPROCESS: "Queued to reprocess",
    Action.CANCEL: "Delivery canceled",
    Action.WITHDRAWAL: "Withdrawn",
    Action.DELETION: "Files deleted",
    Action.ERASURE: "Erased",
    Action.RERUN: "Computed again",
}


class Moment(BaseModel, frozen=True):
    at: Time
    what: str
    text: str = ""
    is_fault: bool = False


def timeline(session: Session, scan: Scan) -> list[Moment]:
    """From its own rows, which say more than the trail may, and are older than it."""
    sender = f"From {scan.sender_ae_title} at {scan.sender_address}." * bool(scan.sender_ae_title)
    moments = [Moment(at=scan.received_at, what="Received", text=sender)]
    moments += _analyses(session, scan)
    moments += (moment for each in scan.deliveries for moment in _answers(each))
    deeds = latest_events(session, scan.id, _DEEDS, 100)
    moments += (_deed(e) for e in deeds if e.action != Action.RECEIPT or e.detail.get("again"))
    return sorted(moments, key=lambda each: each.at)


def _analyses(session: Session, scan: Scan) -> Iterator[Moment]:
    for each in session.scalars(select(Attempt).filter_by(scan_id=scan.id)):
        text = f"Attempt {each.number}, on {each.worker}."
        yield Moment(at=each.started_at, what="Analysis started", text=text)
        if each.error and each.ended_at:
            yield Moment(at=each.ended_at, what="Attempt lost", text=each.error, is_fault=True)
    for result in scan.results:
        said = result.findings.get("reason") or "Quality passed." * result.quality_passed
        yield Moment(
            at=result.created_at,
            what={"analyzed": "Analysed"}.get(result.outcome, result.outcome.capitalize()),
            text=f"{said} This result no longer stands." if result.superseded else said,
            is_fault=result.outcome == "failed",
        )


def _answers(delivery: Delivery) -> Iterator[Moment]:
    """A run of like answers is one moment, since a PACS may be down for days."""
    kind, to = KINDS[delivery.kind], delivery.destination
    answered = (each for each in delivery.answers if each.answered_at)
    for (is_commitment, error), run in groupby(
        answered, lambda e: (bool(e.transaction_uid), e.error)
    ):
        answers = list(run)
        if error:
            tries = f" ({len(answers)} tries)" * (len(answers) > 1)
            at = answers[-1].answered_at
            yield Moment(at=at, what=f"{kind} not taken by {to}{tries}", text=error, is_fault=True)
            continue
        verb = "committed to by" if is_commitment else "stored in"
        for each in answers:
            status = f"Status {as_hex(each.status)}." if each.status else ""
            yield Moment(at=each.answered_at, what=f"{kind} {verb} {to}", text=status)


def _deed(deed: TrailEventRow) -> Moment:
    said = [f"By {deed.user}."]
    if other := deed.detail.get("for_showing"):
        said.append(f"Its report showed scan {other}.")
    if other := deed.detail.get("outdated_by"):
        said.append(f"Scan {other} changed how it is read.")
    if verdict := deed.detail.get("verdict"):
        said.append(f"Verdict: {str(verdict).replace('_', ' ')}.")
    return Moment(at=deed.at, what=_DEEDS[Action(deed.action)], text=" ".join(said))
