"""Cite one of our own objects, whether or not its file is still there."""

from pathlib import Path

from pydicom import Dataset

from dicom_io.reading.identity import identity_of
from worker.db.tables import Delivery


def cited(row: Delivery, root: Path) -> Dataset | None:
    """None if its file was lost or damaged."""
    identity = identity_of(root / row.path) if row.identity is None else row.identity
    return Dataset.from_json(identity) if identity else None
