"""Which files the database says that there are."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db.tables import Delivery, Result, Scan
from worker.enums import ObjectKind


def files_of(session: Session, scan_ids: Collection[int]) -> set[str]:
    sources = select(Scan.path).where(Scan.id.in_(scan_ids), Scan.deleted_at.is_(None))
    made = select(Result.files).where(Result.scan_id.in_(scan_ids))
    owed = select(Delivery.path).where(
        Delivery.scan_id.in_(scan_ids),
        Delivery.kind != ObjectKind.SOURCE,
        Delivery.identity.is_(None),
    )
    by_kind = (path for files in session.scalars(made) for path in (files or {}).values())
    return {*session.scalars(sources), *by_kind, *session.scalars(owed)}
