"""File scans in patient records, by the rule in `worker.pipeline.identity`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel
from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from ai.core.anatomy import Eye
from dicom_io.reading.demographics import Demographics, HeaderCorrection
from dicom_io.reading.names import id_key, search_keys
from worker.core.enums import IdentityDoubt
from worker.db.tables import MAX_ID, Correction, PatientRecord, Scan
from worker.pipeline.identity import FiledObject, Person, group_by_person

PatientKey = tuple[str, str]  # a patient ID and its issuer

_STATED = Scan.patient_id, Scan.patient_id_issuer, Scan.patient_name, Scan.birth_date, Scan.sex


class Filing(BaseModel, frozen=True):
    """Whose a scan is and which eye it shows: the columns that the rule or a correction sets."""

    record_id: int
    who: Demographics
    doubt: IdentityDoubt | None
    confirmed: bool
    merged: bool
    moved: bool
    corrected_eye: Eye | None

    @classmethod
    def of(cls, scan: Scan) -> "Filing":
        others = {name: getattr(scan, name) for name in cls.model_fields if name != "who"}
        return cls(who=scan.demographics, **others)

    def write_to(self, scan: Scan) -> None:
        for name, value in (self.model_dump(exclude={"who"}) | stated_columns(self.who)).items():
            setattr(scan, name, value)

    @property
    def correction(self) -> HeaderCorrection:
        return HeaderCorrection(self.who if self.moved else None, self.corrected_eye)


def stated_columns(who: Demographics) -> dict[str, Any]:
    """Return the values of a scan's patient columns."""
    columns = {column.key: value for column, (_, value) in zip(_STATED, who, strict=True)}
    names = zip(("name_key", "ideographic_key", "phonetic_key"), search_keys(who.name), strict=True)
    return columns | dict(names) | {"patient_id_key": id_key(who.patient_id)}


def before_any_move(session: Session, scan: Scan) -> Demographics:
    """Return the patient that a scan's header states, without reading its file."""
    kept = select(Correction.before).where(Correction.before.is_not(None)).order_by(Correction.id)
    for snapshot in session.scalars(kept) if scan.moved else ():
        if snapshot and (filing := snapshot["scans"].get(str(scan.id))) and not filing["moved"]:
            return Filing.model_validate(filing).who
    return scan.demographics


def new_record(session: Session, patient_id: str, issuer: str) -> int:
    """Create an empty patient record, and return its number."""
    after = select(func.max(PatientRecord.ordinal) + 1).filter_by(
        patient_id=patient_id, issuer=issuer
    )
    ordinal = (session.scalar(after) or 0) if patient_id else 0
    session.add(record := PatientRecord(patient_id=patient_id, issuer=issuer, ordinal=ordinal))
    session.flush()
    return record.id


def file_arrival(session: Session, scan: Scan) -> None:
    """Choose the record of a scan that is about to be inserted. It changes no other scan, so that
    the listener never waits for a worker's lock: the scan's job then calls `refile`.
    """
    key, record = (scan.patient_id, scan.patient_id_issuer), None
    if scan.patient_id:  # without one, each scan is a patient of its own
        arrival = FiledObject(MAX_ID, scan.demographics, scan.study_instance_uid, scan.is_evidence)
        for person, found in _match_records(session, key, arrival):
            if arrival in person.objects:
                record, scan.doubt = found, person.doubt if arrival.is_evidence else None
    scan.record_id = record or new_record(session, *key)


def refile(session: Session, keys: Iterable[PatientKey]) -> dict[int, Filing]:
    """Apply the rule to all scans of these patient IDs. Return the earlier filing of each scan that
    it changed. The caller holds the patient lock.
    """
    before = {}
    for key in sorted({each for each in keys if each[0]}):
        rows = select(Scan.id, Scan.record_id, Scan.doubt).where(*_under(key))
        now = {number: tuple(filed) for number, *filed in session.execute(rows)}
        for person, found in list(_match_records(session, key)):
            record = found or new_record(session, *key)
            for each in person.objects:
                doubt = person.doubt if each.is_evidence else None
                if now.get(each.number) != (record, doubt):
                    before[each.number] = Filing.of(session.get_one(Scan, each.number))
                    filed = update(Scan).filter_by(id=each.number)
                    session.execute(filed.values(record_id=record, doubt=doubt))
    return before


def _under(key: PatientKey) -> list[Any]:
    return [Scan.patient_id == key[0], Scan.patient_id_issuer == key[1]]


def _match_records(
    session: Session, key: PatientKey, *arriving: FiledObject
) -> Iterator[tuple[Person, int | None]]:
    """Yield each person under a patient ID with their record, or with None if they need a new one.

    A person keeps the record of their earliest scan, unless another person has a better claim.
    A scan that its device has corrected under the same ID counts as stating what its copy does.
    """
    filing = Scan.id, Scan.record_id, Scan.confirmed, Scan.doubt, Scan.replaced_by
    columns = *filing, Scan.study_instance_uid, Scan.is_evidence, *_STATED
    rows = session.execute(select(*columns).where(*_under(key)).order_by(Scan.id)).all()
    stated = {row.id: _who(row[-len(_STATED) :]) for row in rows}
    objects = [
        FiledObject(
            number,
            stated.get(copy) or stated[number],
            study,
            is_evidence,
            confirmed_in=record if confirmed else None,
            was_unplaced=doubt == IdentityDoubt.UNPLACED and not confirmed,
        )
        for number, record, confirmed, doubt, copy, study, is_evidence, *_ in rows
    ]
    confirmed = _confirmed_in(session, {each.confirmed_in for each in objects if each.confirmed_in})
    own = select(PatientRecord.id).filter_by(patient_id=key[0], issuer=key[1])
    free, filed_in = set(session.scalars(own)) - set(confirmed), {row[0]: row[1] for row in rows}
    for person in group_by_person([*objects, *arriving], confirmed):
        ordered = sorted(person.objects, key=lambda each: (not each.is_evidence, each.number))
        held = (filed_in[e.number] for e in ordered if filed_in.get(e.number) in free)
        record = person.record or next(held, None)
        free -= {record}
        yield person, record


def _confirmed_in(session: Session, records: set[int]) -> dict[int, set[Demographics]]:
    found = defaultdict(set)
    if records:
        query = select(Scan.record_id, *_STATED).where(Scan.record_id.in_(records), Scan.confirmed)
        for record, *stated in session.execute(query.distinct()):
            found[record].add(_who(stated))
    return found


def _who(stated: Iterable[Any]) -> Demographics:
    return Demographics(**dict(zip(Demographics.model_fields, stated, strict=True)))
