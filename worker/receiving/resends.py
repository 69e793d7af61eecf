"""Tell what an object is that has an earlier one's SOP Instance UID: a copy, or a correction."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import select

from dicom_io.core.errors import ReadError
from dicom_io.reading.content import fingerprint, pixel_fingerprint, same_content
from dicom_io.reading.demographics import Demographics
from dicom_io.reading.files import read_header
from dicom_io.reading.header import stated_eyes
from worker.db.engine import Database
from worker.db.tables import Damage, Delivery, Scan
from worker.patients.filing import before_any_move
from worker.pipeline.identity import are_in_conflict

_MAX_COMPARED = 3  # bounds the work when a device gives every object the same UID


@dataclass(frozen=True)
class DeviceCorrection:
    """The scan that an arriving object replaces, and what its header states differently."""

    scan_id: int
    changes_patient: bool
    changes_eye: bool


@dataclass(frozen=True)
class Resend:
    """An arriving object, and the stored scans with its UID, whose results must be loaded."""

    file: Path
    header: Dataset
    scan: Scan
    earlier: Sequence[Scan]
    root: Path

    @property
    def has_known_bytes(self) -> bool:
        return any(each.sha256 == self.scan.sha256 for each in self.earlier)

    def corrects(self, database: Database) -> DeviceCorrection | None:
        """Find the scan that this corrects: from the same sender, with the same pixels, and with
        another patient or eye.
        """
        live = next((e for e in self.earlier if not (e.conflicts_with or e.replaced_by)), None)
        if live is None or live.sha256 == self.scan.sha256:
            return None
        if live.sender_ae_title != self.scan.sender_ae_title:
            return None
        who, is_other_eye = self._labels_of(live, database)
        found = DeviceCorrection(live.id, who != self.scan.demographics, is_other_eye)
        is_relabeled = found.changes_patient or found.changes_eye
        return found if is_relabeled and self._has_pixels_of(live) else None

    def copies(self, *, was_asked_for: bool) -> Scan | None:
        """Find an earlier scan with the same content in other bytes, as when a PACS transcodes it.

        A deleted scan that we have asked a PACS for need only have kept its pixels and its patient.
        """
        for each in [] if self.has_known_bytes else self.earlier[:_MAX_COMPARED]:
            if not each.deleted_at:
                is_copy = same_content(self.file, self.root / each.path)
            else:
                is_copy = bool(each.fingerprint and each.fingerprint == fingerprint(self.file))
                is_copy = is_copy or (
                    was_asked_for and self._has_patient_of(each) and self._has_pixels_of(each)
                )
            if is_copy:
                return each
        return None

    def mends(self, database: Database) -> Scan | None:
        """Find a damaged scan that this can replace, although its bytes differ. The content cannot
        be compared, so it must be of the same sender and patient, and neither measured nor sent.
        """
        if self.has_known_bytes or not self.earlier:
            return None
        old = self.earlier[0]
        is_own = old.sender_ae_title == self.scan.sender_ae_title
        if (
            old.deleted_at
            or old.results
            or not (is_own and old.demographics == self.scan.demographics)
        ):
            return None
        with database.begin() as session:
            sent = select(Delivery.id).where(
                Delivery.scan_id == old.id, Delivery.may_have_arrived()
            )
            is_damaged = session.scalar(select(Damage.id).filter_by(path=old.path))
            return old if is_damaged and not session.scalar(sent.limit(1)) else None

    @cached_property
    def _pixels(self) -> str | None:
        return pixel_fingerprint(self.file)

    def _has_pixels_of(self, other: Scan) -> bool:
        theirs = other.pixel_fingerprint or pixel_fingerprint(self.root / other.path)
        return bool(theirs and theirs == self._pixels)

    def _has_patient_of(self, other: Scan) -> bool:
        is_same_id = other.patient_id == self.scan.patient_id and not other.replaced_by
        return is_same_id and not are_in_conflict(other.demographics, self.scan.demographics)

    def _labels_of(self, other: Scan, database: Database) -> tuple[Demographics, bool]:
        """Return the patient in the other scan's own header, and whether its eye is another."""
        with suppress(ReadError, FileNotFoundError):
            header = read_header(self.root / other.path)
            return Demographics.of(header), stated_eyes(header) != stated_eyes(self.header)
        with database.begin() as session:
            who = before_any_move(session, other)
        as_stated = other.results[:1] if other.corrected_eye else other.results[-1:]
        with suppress(ReadError):
            return who, bool({e.eye for e in as_stated if e.eye} - stated_eyes(self.header))
        return who, False
