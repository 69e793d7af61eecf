"""The trail, what each result was made from, signing in, and the documented views."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from dicom_io.reading.header import as_date
from dicom_io.reading.names import search_key

revision = "0006"
down_revision = "0005"

BIG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
TEXT = sa.Text()
PAGE = 1000


def needed(name: str, kind: Any, *more: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *more, nullable=False, **options)


def table(name: str, *columns: Any) -> None:
    op.create_table(name, sa.Column("id", BIG, primary_key=True), *columns)


def upgrade() -> None:
    add_columns()
    fill_columns()
    add_tables()
    for name in ("events", "subjects"):
        make_append_only(name)
    for name, query in views().items():
        op.execute(f"CREATE VIEW audit_{name} AS {query}")


def is_sqlite() -> bool:
    return op.get_bind().dialect.name == "sqlite"


def add_columns() -> None:
    by_code_point = TEXT.with_variant(sa.Text(collation="C"), "postgresql")
    op.add_column("scans", sa.Column("name_key", by_code_point, index=True))
    op.add_column("scans", sa.Column("study_day", sa.Date()))
    op.add_column("results", sa.Column("input_sha256", TEXT))
    op.add_column("results", sa.Column("settings", sa.JSON()))
    op.add_column("results", sa.Column("particulars", sa.JSON()))
    op.create_index("ix_scans_received_at", "scans", ["received_at"])
    op.create_index("ix_deliveries_state_scan_id", "deliveries", ["state", "scan_id"])


def fill_columns() -> None:
    # A scan that was deleted and sent again may have come in another encoding.
    op.execute(
        "UPDATE results SET input_sha256 = (SELECT sha256 FROM scans WHERE scans.id = scan_id "
        "AND (returned_at IS NULL OR returned_at < results.created_at))"
    )
    names = (sa.column(each, TEXT) for each in ("patient_name", "study_date", "name_key"))
    scans = sa.table("scans", sa.column("id", BIG), *names, sa.column("study_day", sa.Date()))
    connection, after = op.get_bind(), 0
    paged = sa.select(scans).order_by(scans.c.id).limit(PAGE)
    while page := connection.execute(paged.where(scans.c.id > after)).all():
        derived = [
            {"which": number, "name_key": search_key(name), "study_day": as_date(study_date)}
            for number, name, study_date, *_ in page
        ]
        connection.execute(scans.update().where(scans.c.id == sa.bindparam("which")), derived)
        after = page[-1].id


def add_tables() -> None:
    table(
        "events",
        needed("at", TIME, index=True),
        *(needed(name, TEXT) for name in ("actor", "via", "place", "action", "detail", "hash")),
    )
    table(
        "subjects",
        needed("event_id", BIG, sa.ForeignKey("events.id"), index=True),
        needed("first_scan", BIG, index=True),
        needed("last_scan", BIG),
    )
    table("site_keys", needed("purpose", TEXT, unique=True), needed("value", TEXT))
    table(
        "tokens",
        *(needed(name, TEXT) for name in ("holder", "role")),
        needed("sha256", TEXT, unique=True),
        *(needed(name, TIME) for name in ("issued_at", "expires_at")),
        sa.Column("revoked_at", TIME),
    )
    table(
        "logins",
        needed("token_id", BIG, sa.ForeignKey("tokens.id")),
        needed("sha256", TEXT, unique=True),
        *(needed(name, TIME) for name in ("started_at", "used_at")),
    )


def make_append_only(name: str) -> None:
    refusal = "'The trail can only be added to.'"
    if is_sqlite():
        for change in ("UPDATE", "DELETE"):
            op.execute(
                f"CREATE TRIGGER {name}_no_{change.lower()} BEFORE {change} ON {name} "
                f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
            )
        op.execute(  # for which SQLite fires no DELETE trigger
            f"CREATE TRIGGER {name}_no_replace BEFORE INSERT ON {name} WHEN EXISTS "
            f"(SELECT 1 FROM {name} WHERE id = NEW.id) BEGIN SELECT RAISE(ABORT, {refusal}); END"
        )
        return
    op.execute(
        "CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN RAISE EXCEPTION {refusal}; END $$"
    )
    op.execute(
        f"CREATE TRIGGER {name}_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {name} "
        "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
    )


def text_in(column: str, *keys: str) -> str:
    if is_sqlite():
        return f"json_extract({column}, '$.{'.'.join(keys)}')"
    return f"({column} #>> '{{{','.join(keys)}}}')"


def number_in(column: str, *keys: str) -> str:
    return f"CAST({text_in(column, *keys)} AS double precision)"


def views() -> dict[str, str]:
    filed = "s.patient_id, s.patient_id_issuer AS issuer, s.study_day AS study_date"
    of_results = "FROM results r JOIN scans s ON s.id = r.scan_id"
    numbers = {
        "center_um": ("thickness_um", "total", "center"),
        "gcipl_um": ("thickness_um", "GCIPL", "annulus"),
        **{f"{each.lower()}_nl": ("fluid_nl", each) for each in ("IRF", "SRF", "PED")},
        "ms_score": ("ms", "score"),
    }
    headline = ", ".join(f"{number_in('r.findings', *at)} AS {k}" for k, at in numbers.items())
    return {
        "scans": f"""
            SELECT s.id AS scan, s.received_at, s.sender_ae_title AS sender, {filed},
              s.patient_name, s.accession_number AS accession, s.study_instance_uid,
              s.sop_class_uid, s.sop_instance_uid, s.manufacturer, s.model_name, s.route, s.state,
              s.reason, s.deleted_at
            FROM scans s""",
        "results": f"""
            SELECT r.id AS result, s.id AS scan, {filed}, r.eye, r.outcome, r.quality_passed,
              {text_in("r.findings", "reason")} AS reason, {headline}, r.ms_outcome,
              {text_in("r.findings", "ms", "accuracy")} AS ms_accuracy,
              {text_in("r.findings", "cautions")} AS cautions,
              {text_in("r.findings", "notice")} AS notice
            {of_results} WHERE NOT r.superseded""",
        "measurements": f"""
            SELECT r.id AS result, s.id AS scan, {filed}, r.eye, m.quantity, m.structure, m.zone,
              m.value, m.unit
            {of_results} JOIN measurements m ON m.result_id = r.id WHERE NOT r.superseded""",
        "comparisons": f"""
            SELECT c.id AS comparison, s.id AS right_scan, l.scan_id AS left_scan, {filed},
              c.verdict, c.difference_um, {text_in("c.findings", "thinner_eye")} AS thinner_eye
            {of_results} JOIN comparisons c ON c.right_result_id = r.id
              JOIN results l ON l.id = c.left_result_id
            WHERE NOT c.superseded""",
        "provenance": """
            SELECT id AS result, scan_id AS scan, created_at, superseded, input_sha256,
              segmenter_sha256, classifier_sha256, software_version, settings
            FROM results""",
        "deliveries": """
            SELECT scan_id AS scan, result_id AS result, destination, kind, sop_instance_uid, state,
              tries, status, error, delivered_at, rejected
            FROM deliveries""",
        "refusals": """
            SELECT first_at, last_at, count, ae_title, address, status, reason FROM refusals""",
        "trail": """
            SELECT e.id AS event, e.at, e.actor, e.via, e.place, e.action, u.first_scan,
              u.last_scan, e.detail
            FROM events e LEFT JOIN subjects u ON u.event_id = e.id""",
    }
