"""Search keys, reasons for withdrawals, causes of rejections, and sides of a training set."""

import json
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from alembic import op

from dicom_io.reading.names import id_key, search_keys

revision = "0011"
down_revision = "0010"

audit = import_module("migrations.versions.0006_audit")
codes = import_module("migrations.versions.0007_codes")
BIG, TEXT, needed = audit.BIG, audit.TEXT, audit.needed

NAME_KEYS, ID_KEYS = ("ideographic_key", "phonetic_key"), ("patient_id_key", "accession_key")


def upgrade() -> None:
    add_search_keys()
    op.create_index("ix_scans_reason_code", "scans", ["reason_code"])
    add_withdrawal_reasons()
    add_rejection_causes()
    op.add_column("scans", sa.Column("split", TEXT))


def add_search_keys() -> None:
    by_code_point = TEXT.with_variant(sa.Text(collation="C"), "postgresql")
    for name in (*NAME_KEYS, *ID_KEYS):
        op.add_column("scans", sa.Column(name, by_code_point if name in NAME_KEYS else TEXT))
    read = ("state", "patient_name", "patient_id", "accession_number")
    codes.rewrite("scans", keys_of, **dict.fromkeys((*read, *NAME_KEYS, *ID_KEYS), TEXT))
    for name in (*NAME_KEYS, *ID_KEYS):
        op.create_index(f"ix_scans_{name}", "scans", [name])


def keys_of(row: sa.Row[Any]) -> dict[str, object]:
    keys = *search_keys(row.patient_name)[1:], id_key(row.patient_id), id_key(row.accession_number)
    named = zip((*NAME_KEYS, *ID_KEYS), keys, strict=True)
    return {name: None if row.state == "erased" else key for name, key in named}


def add_withdrawal_reasons() -> None:
    """A scan's reason belongs to its last withdrawal by a person, whose event has no detail."""
    audit.table(
        "withdrawal_reasons",
        sa.Column("event_id", BIG, sa.ForeignKey("events.id"), index=True),
        needed("scan_id", BIG, index=True),
        needed("text", TEXT),
    )
    op.execute(
        "INSERT INTO withdrawal_reasons (event_id, scan_id, text) "
        "SELECT (SELECT max(events.id) FROM subjects JOIN events ON events.id = event_id "
        "WHERE first_scan = scans.id AND action = 'withdrawal' AND detail = '{}'), id, reason "
        "FROM scans WHERE reason_code = 'withdrawn' AND reason IS NOT NULL ORDER BY id"
    )


def add_rejection_causes() -> None:
    """The trail says which scans lost their reports for showing a withdrawn one, and when."""
    op.add_column("deliveries", sa.Column("rejected_for", BIG, index=True))
    connection = op.get_bind()
    events = sa.text(
        "SELECT events.id, detail, first_scan, last_scan FROM events "
        "JOIN subjects ON events.id = event_id WHERE action = 'withdrawal' ORDER BY events.id"
    )
    assign = sa.text(
        "UPDATE deliveries SET rejected_for = :cause WHERE scan_id BETWEEN :first AND :last "
        "AND rejected AND rejected_for IS NULL "
        "AND queued_at <= (SELECT at FROM events WHERE id = :event)"
    )
    for event, detail, first, last in connection.execute(events).all():
        if cause := json.loads(detail).get("for_showing"):
            values = {"cause": cause, "first": first, "last": last, "event": event}
            connection.execute(assign, values)
