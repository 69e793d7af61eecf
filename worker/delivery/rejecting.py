"""Withdraw our objects from each PACS that may hold them, by sending Rejection Notes."""

from functools import partial
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from dicom_io.reading.content import read_identity
from dicom_io.writing.rejection import build_rejection
from worker.core.enums import ObjectKind, Priority
from worker.db.tables import Delivery
from worker.delivery import outbox
from worker.storage.spool import StagedFiles


def reject_deliveries(
    session: Session, which: ColumnElement[bool], staged: StagedFiles
) -> dict[Delivery, bool]:
    """Cancel the matching deliveries, and enqueue a Rejection Note for each destination and study
    that may hold some of them. The notes are filed under the scan `staged.scan_id`.

    Return each delivery that a PACS may hold, and whether a note cites it.
    """
    outbox.cancel(session, which)
    sent = select(Delivery).where(which, Delivery.may_have_arrived(), ~Delivery.rejected)
    rows = {
        row: load_identity(row, staged.spool.root) for row in session.scalars(sent.order_by("id"))
    }
    session.execute(update(Delivery).where(which).values(rejected=True))
    notes: dict[tuple[str, str], list[Dataset]] = {}
    for row, each in rows.items():
        if each:
            notes.setdefault((row.destination, each.StudyInstanceUID), []).append(each)
    for (destination, _), objects in notes.items():
        key = destination, *(each.SOPInstanceUID for each in objects)
        note, path = staged.write_rendered(key, partial(build_rejection, objects))
        file = outbox.OutgoingFile(ObjectKind.REJECTION, note.SOPInstanceUID, path)
        outbox.enqueue_delivery(session, staged.scan_id, None, file, destination, Priority.URGENT)
    return {row: bool(each) for row, each in rows.items()}


def load_identity(row: Delivery, root: Path) -> Dataset | None:
    """Return the UIDs, patient and study by which to cite a delivered object, or None if its file
    was lost or damaged.
    """
    identity = read_identity(root / row.path) if row.identity is None else row.identity
    return Dataset.from_json(identity) if identity else None
