"""Patient records, their corrections, vessel matches, and measurements by a later segmenter."""

from collections import defaultdict
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydicom import uid

from dicom_io.reading.demographics import Demographics, parse_sex
from dicom_io.reading.header import as_date
from dicom_io.reading.names import search_key
from worker.pipeline.identity import FiledObject, group_by_person

revision = "0008"
down_revision = "0007"

audit = import_module("migrations.versions.0006_audit")
codes = import_module("migrations.versions.0007_codes")
BIG, TEXT, TIME, JSON = audit.BIG, audit.TEXT, audit.TIME, codes.JSON
needed, table = audit.needed, audit.table


def upgrade() -> None:
    add_tables()
    add_columns()
    codes.rewrite(
        "scans", stated, patient_name=TEXT, name_key=TEXT, acquisition=JSON, sex=TEXT,
        birth_date=sa.Date(),
    )  # fmt: skip
    fill_from_results()
    file_scans()
    move_neuritis()
    if not audit.is_sqlite():
        op.alter_column("scans", "record_id", server_default=None)
        op.create_foreign_key("fk_scans_record_id", "scans", "patients", ["record_id"], ["id"])
    for name in ("record_id", "doubt", "replaced_by"):
        op.create_index(f"ix_scans_{name}", "scans", [name])
    add_to_views()


def refers(name: str, to: str, nullable: bool = False, index: bool = False) -> sa.Column[Any]:
    return sa.Column(name, BIG, sa.ForeignKey(f"{to}.id"), nullable=nullable, index=index)


def flag(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def add_tables() -> None:
    table(
        "patients",
        needed("patient_id", TEXT, index=True),
        needed("issuer", TEXT),
        needed("ordinal", BIG),
    )
    table(
        "corrections",
        *(needed(name, TEXT) for name in ("kind", "made_by", "reason")),
        needed("made_at", TIME),
        needed("scans", sa.JSON()),
        sa.Column("before", JSON),
        sa.Column("undone_at", TIME),
        *(sa.Column(name, TEXT) for name in ("undone_by", "undo_reason")),
    )
    table(
        "vessel_matches",
        refers("scan_id", "scans"),
        refers("other_id", "scans", index=True),
        needed("verdict", TEXT, index=True),
        sa.UniqueConstraint("scan_id", "other_id"),
    )
    table(
        "remeasurements",
        refers("result_id", "results"),
        *(needed(name, TEXT) for name in ("basis", "software_version")),
        needed("created_at", TIME),
        needed("findings", sa.JSON()),
        sa.Column("pattern", sa.LargeBinary()),
        sa.UniqueConstraint("result_id", "basis"),
    )
    table(
        "recalls",
        refers("scan_id", "scans", index=True),
        refers("waiting_id", "scans", nullable=True),
        *(needed(name, TIME) for name in ("requested_at", "next_try_at")),
        needed("state", TEXT),
        needed("tries", BIG),
        sa.Column("error", TEXT),
        sa.Index("ix_recalls_state_next_try_at", "state", "next_try_at"),
    )


def add_columns() -> None:
    # SQLite can add a foreign key only with its column, and needs a default for NOT NULL.
    key = "CONSTRAINT fk_scans_record_id REFERENCES patients (id)" if audit.is_sqlite() else ""
    kind = BIG.compile(op.get_bind().dialect)
    op.execute(f"ALTER TABLE scans ADD COLUMN record_id {kind} NOT NULL DEFAULT 0 {key}")
    for column in (
        sa.Column("birth_date", sa.Date()),
        needed("sex", TEXT, server_default=""),
        *(sa.Column(name, TEXT) for name in ("doubt", "corrected_eye", "pixel_fingerprint")),
        *map(flag, ("confirmed", "merged", "moved", "amends_history")),
        sa.Column("replaced_by", BIG),
    ):
        op.add_column("scans", column)
    op.add_column("results", sa.Column("pattern", sa.LargeBinary()))
    op.add_column("results", flag("reissuing"))


def birth_and_sex(acquisition: dict[str, Any] | None) -> dict[str, object]:
    found = acquisition or {}
    born, sex = found.get("birth_date") or "", found.get("sex") or ""
    return {"birth_date": as_date(born), "sex": parse_sex(sex)}


def stated(row: sa.Row[Any]) -> dict[str, object]:
    key = row.name_key and search_key(row.patient_name)  # which now folds letters such as ø
    return birth_and_sex(row.acquisition) | {"name_key": key}


def scans_table() -> sa.TableClause:
    texts = ["patient_id", "patient_id_issuer", "patient_name", "sex", "doubt", "state"]
    texts += ["study_instance_uid", "sop_class_uid"]
    numbers = (sa.column(name, BIG) for name in ("id", "record_id", "conflicts_with"))
    born = sa.column("birth_date", sa.Date())
    return sa.table("scans", *numbers, born, *(sa.column(name, TEXT) for name in texts))


def update_scans(changes: list[dict[str, Any]]) -> None:
    if changes:
        scans = scans_table()
        op.get_bind().execute(scans.update().where(scans.c.id == sa.bindparam("which")), changes)


def fill_from_results() -> None:
    """A scan that failed quality has its birth date and sex only in its result."""
    columns = (
        sa.column("scan_id", BIG),
        sa.column("particulars", JSON),
        sa.column("quality_passed", sa.Boolean()),
    )
    results = sa.table("results", *columns)
    failed = sa.select(results).where(~results.c.quality_passed, results.c.particulars.is_not(None))
    update_scans(
        [
            birth_and_sex(row.particulars.get("acquisition")) | {"which": row.scan_id}
            for row in op.get_bind().execute(failed).all()
            if row.particulars
        ]
    )


def file_scans() -> None:
    """Give each patient ID one record, or more where the rule finds several people."""
    scans, connection = scans_table(), op.get_bind()
    columns = "patient_id, issuer, ordinal"
    op.execute(
        f"INSERT INTO patients (id, {columns}) SELECT min(id), patient_id, patient_id_issuer, 0 "
        "FROM scans GROUP BY patient_id, patient_id_issuer, CASE patient_id WHEN '' THEN id END"
    )
    op.execute(
        "UPDATE scans SET record_id = CASE patient_id WHEN '' THEN id ELSE (SELECT p.id FROM "
        "patients p WHERE p.patient_id = scans.patient_id AND p.issuer = patient_id_issuer) END"
    )
    if not audit.is_sqlite():
        op.execute("SELECT setval(pg_get_serial_sequence('patients', 'id'), max(id)) FROM patients")
    traits = scans.c.patient_name, scans.c.birth_date, scans.c.sex
    varies = sa.or_(*(sa.func.count(each.distinct()) > 1 for each in traits))
    mixed = sa.select(scans.c.record_id).group_by(scans.c.record_id).having(varies)
    by_record = defaultdict(list)
    for row in connection.execute(sa.select(scans).where(scans.c.record_id.in_(mixed))).all():
        by_record[row.record_id].append(row)
    for record, rows in by_record.items():
        split_record(record, sorted(rows, key=lambda row: row.id))


def split_record(record: int, rows: list[sa.Row[Any]]) -> None:
    patients = sa.table("patients", *map(sa.column, ("id", "patient_id", "issuer", "ordinal")))
    key = {"patient_id": rows[0].patient_id, "issuer": rows[0].patient_id_issuer}
    objects = [
        FiledObject(
            row.id,
            Demographics(**key, name=row.patient_name, birth_date=row.birth_date, sex=row.sex),
            row.study_instance_uid,
            row.sop_class_uid == uid.OphthalmicTomographyImageStorage
            and not (row.conflicts_with or row.state == "withdrawn"),
        )
        for row in rows
    ]
    for ordinal, person in enumerate(group_by_person(objects, {})):
        if ordinal:
            added = patients.insert().values(**key, ordinal=ordinal).returning(patients.c.id)
            record = op.get_bind().scalars(added).one()
        update_scans(
            [
                {
                    "which": e.number,
                    "record_id": record,
                    "doubt": person.doubt if e.is_evidence else None,
                }
                for e in person.objects
            ]
        )


def move_neuritis() -> None:
    """An episode applied to everybody with its patient ID, so each of their records gets it."""
    op.execute("CREATE TABLE old_neuritis AS SELECT * FROM neuritis")
    op.drop_table("neuritis")
    table(
        "neuritis",
        refers("record_id", "patients", index=True),
        needed("eye", TEXT),
        needed("onset", sa.Date()),
        needed("recorded_at", TIME),
    )
    op.execute(
        "INSERT INTO neuritis (record_id, eye, onset, recorded_at) "
        "SELECT p.id, eye, onset, recorded_at FROM old_neuritis n JOIN patients p "
        "ON p.patient_id = n.patient_id AND p.issuer = n.patient_id_issuer ORDER BY n.id"
    )
    op.drop_table("old_neuritis")


def add_to_views() -> None:
    in_findings = {
        "reason_code": ["reason_code"],
        "quality_codes": ["quality", "codes"],
        "caution_codes": ["caution_codes"],
    }
    listed = [f"{audit.text_in('r.findings', *at)} AS {k}" for k, at in in_findings.items()]
    earlier = {"scans": ["s.reason_code"], "results": listed}
    for name in ("scans", "results", "measurements", "comparisons"):
        codes.add_to_view(name, [*earlier.get(name, []), "s.record_id AS record"])
