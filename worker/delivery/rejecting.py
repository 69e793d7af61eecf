"""Take our objects back from each PACS that may hold them."""

from contextlib import suppress
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from dicom_io.reading.identity import identity_of
from dicom_io.writing.rejection import build_rejection
from worker.db.states import Priority
from worker.db.tables import Delivery
from worker.delivery import outbox
from worker.settings import REJECTION
from worker.storage.spool import Drafts


def reject(session: Session, which: ColumnElement[bool], drafts: Drafts) -> list[Delivery]:
    """Owe a note for each destination and study, under the drafts' scan. Return what they cite."""
    outbox.cancel(session, which)
    held = select(Delivery).where(which, Delivery.may_be_held(), ~Delivery.rejected)
    rows = list(session.scalars(held.order_by(Delivery.id)))
    notes: dict[tuple[str, str], list[Dataset]] = {}
    for row in rows:
        if cited := _identity(row, drafts.spool.root):
            notes.setdefault((row.destination, cited.StudyInstanceUID), []).append(cited)
            row.rejected = True
    for (destination, _), objects in notes.items():
        note = build_rejection(objects)
        parcel = outbox.Parcel(REJECTION, note.SOPInstanceUID, drafts.keep_object(note))
        outbox.add(session, drafts.scan_id, None, parcel, destination, Priority.URGENT)
    return rows


def _identity(row: Delivery, root: Path) -> Dataset | None:
    """None if its file was lost."""
    with suppress(FileNotFoundError):
        return Dataset.from_json(row.identity or identity_of(root / row.path))
    return None
