"""Take our objects back from each PACS that may hold them."""

from functools import partial
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from dicom_io.reading.content import identity_of
from dicom_io.writing.rejection import build_rejection
from worker.core.enums import ObjectKind, Priority
from worker.db.tables import Delivery
from worker.delivery import outbox
from worker.storage.spool import StagedFiles


def reject(
    session: Session, which: ColumnElement[bool], drafts: StagedFiles
) -> dict[Delivery, bool]:
    """Owe a note for each destination and study, under the drafts' scan.

    Return what a PACS may hold, and whether a note cites it.
    """
    outbox.cancel(session, which)
    held = select(Delivery).where(which, Delivery.may_be_held(), ~Delivery.rejected)
    rows = {row: cited(row, drafts.spool.root) for row in session.scalars(held.order_by("id"))}
    session.execute(update(Delivery).where(which).values(rejected=True))
    notes: dict[tuple[str, str], list[Dataset]] = {}
    for row, each in rows.items():
        if each:
            notes.setdefault((row.destination, each.StudyInstanceUID), []).append(each)
    for (destination, _), objects in notes.items():
        key = destination, *(each.SOPInstanceUID for each in objects)
        note = drafts.keep_rendered(key, partial(build_rejection, objects))
        parcel = outbox.OutgoingFile(ObjectKind.REJECTION, *note)
        outbox.add(session, drafts.scan_id, None, parcel, destination, Priority.URGENT)
    return {row: bool(each) for row, each in rows.items()}


def cited(row: Delivery, root: Path) -> Dataset | None:
    """None if its file was lost or damaged."""
    identity = identity_of(root / row.path) if row.identity is None else row.identity
    return Dataset.from_json(identity) if identity else None
