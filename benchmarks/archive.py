"""Fill a database with a synthetic site's rows. No files exist, and the trail is not chained."""

import json

from sqlalchemy import URL, text

from ai.comparison.inter_eye import compare_eyes
from ai.core.findings import Findings, Provenance, Quality
from ai.core.ring import PRNFL
from dicom_io.core.sop_classes import TOMOGRAM
from worker.audit.paths import measured_paths
from worker.db.engine import make_engine
from worker.db.migrate import upgrade

_KINDS = ("source", "seg", "sr", "pdf")
_ACTIONS = ("receipt", "attempt", "result", *["delivery"] * len(_KINDS))
_HEADLINES = [
    ("thickness", "total", "center", "um"),
    ("thickness", "GCIPL", "annulus", "um"),
    *(("volume", fluid, "scan", "nL") for fluid in ("IRF", "SRF", "PED")),
]
_APART_S = 150  # between scans, so a million scans take five years


def patient_of(scan: int, count: int) -> str:
    """A scan's patient ID. Each patient has both eyes scanned twice, half the archive apart."""
    return f"P{(scan - 1) // 2 % (count // 4)}"


def accession_of(scan: int) -> str:
    """A scan's accession number, which the two eyes of a visit share."""
    return f"A{(scan - 1) // 2}"


def fill(url: URL, count: int) -> None:
    """Migrate an empty database, and insert `count` analysed and delivered scans."""
    upgrade(url)
    engine, is_sqlite = make_engine(url, foreign_keys=False), url.get_backend_name() == "sqlite"
    numbers = f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count})"
    with engine.begin() as connection:
        if not is_sqlite:  # skip the foreign key checks in PostgreSQL too
            connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
        for table, source, columns in _tables(count, is_sqlite):
            names, values = ", ".join(f'"{name}"' for name in columns), ", ".join(columns.values())
            statement = f"INSERT INTO {table} ({names}) {numbers} SELECT {values} FROM s {source}"
            connection.execute(text(statement.replace(":", r"\:")))
            if not is_sqlite:
                last = f"(SELECT max(id) FROM {table})"
                connection.execute(text(f"SELECT setval('{table}_id_seq', {last})"))
    if not is_sqlite:  # as autovacuum would have. SQLite gets no statistics, as in service.
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
    engine.dispose()


def _findings() -> Findings:
    """Build findings with as many values as a real scan's, so that rows have a real size."""
    groups: dict[str, dict] = {}
    for k, path in enumerate(measured_paths()):
        group, structure, *zone = path.split(".")
        if zone and structure != PRNFL:  # a cube's
            groups.setdefault(group, {}).setdefault(structure, {})[zone[0]] = round(
                30 + 2.37 * k, 1
            )
    return Findings(
        outcome="analyzed",
        eye="R",
        quality=Quality(passed=True),
        fluid_nl={"IRF": 0, "SRF": 0, "PED": 0},
        models=Provenance(segmenter_sha256="a" * 64, classifier_sha256="b" * 64, runtime="none"),
        **groups,
    )


def _cross_join(rows: list[tuple[object, ...]]) -> str:
    """SQL that joins each scan with each of `rows`, which are numbered from 1 in column1."""
    listed = ", ".join(repr((k, *row)) for k, row in enumerate(rows, 1))
    return f"CROSS JOIN (VALUES {listed}) AS each"


def _tables(count: int, is_sqlite: bool) -> list[tuple[str, str, dict[str, str]]]:
    """Each table's name, the SQL that follows FROM, and its columns' expressions for scan `n`."""

    def at(later_s: int = 0) -> str:
        seconds = f"((n - {count + 1}) * {_APART_S} + {later_s})"
        if is_sqlite:
            return f"datetime('now', {seconds} || ' seconds') || '.000000'"
        return f"now() + {seconds} * interval '1 second'"

    def quoted(value: object) -> str:
        return "'" + json.dumps(value).replace("'", "''") + "'"

    visit, findings = "((n - 1) / 2)", _findings()
    patient, uid = f"({visit} % {count // 4})", "'1.2.826.0.1.3680043.8.498.1234567890123456789.'"
    pair = compare_eyes(findings, findings).model_dump(mode="json")
    return [
        ("patients", f"WHERE n <= {count // 4}", {
            "id": "n", "patient_id": "'P' || (n - 1)", "issuer": "''", "ordinal": "0",
        }),
        ("scans", "", {
            "record_id": f"{patient} + 1",
            "id": "n", "received_at": at(), "sender_ae_title": "'DEVICE' || (n % 5)",
            "sender_address": "'192.0.2.1'", "report_ms": "false", "path": "'scans/' || n",
            "sha256": f"'{'c' * 57}' || n", "sop_class_uid": f"'{TOMOGRAM}'",
            "sop_instance_uid": f"{uid} || n", "study_instance_uid": f"{uid} || {visit}",
            "study_date": "''", "study_day": f"date({at()})", "accession_number": f"'A' || {visit}",
            "patient_id": f"'P' || {patient}", "patient_id_issuer": "''",
            "patient_id_key": f"'p' || {patient}", "accession_key": f"'a' || {visit}",
            "patient_name": f"'Family' || {patient} || '^Given'",
            "name_key": f"'family' || {patient} || 'given'", "manufacturer": "'Maker'",
            "model_name": "'Model'", "state": "'analyzed'", "attempt": "1", "attempts_left": "2",
            "hints": "1", "next_hint_at": at(),
        }),
        ("attempts", "", {
            "id": "n", "scan_id": "n", "number": "1", "worker": "'worker'", "started_at": at(1),
            "ended_at": at(60),
        }),
        ("results", "", {
            "id": "n", "scan_id": "n", "attempt": "1", "created_at": at(60),
            "outcome": "'analyzed'", "eye": "substr('LR', n % 2 + 1, 1)", "quality_passed": "true",
            "ms_outcome": "'not_assessable'", "segmenter_sha256": f"'{'a' * 64}'",
            "classifier_sha256": f"'{'b' * 64}'", "software_version": "'0.1.0'",
            "findings": quoted(findings.model_dump(mode="json")),
        }),
        ("measurements", _cross_join(_HEADLINES), {
            "id": f"(n - 1) * {len(_HEADLINES)} + column1", "result_id": "n", "quantity": "column2",
            "structure": "column3", "zone": "column4", "unit": "column5", "value": "n % 3",
        }),
        ("comparisons", "WHERE n % 2 = 0", {
            "id": "n / 2", "right_result_id": "n - 1", "left_result_id": "n", "created_at": at(60),
            "superseded": "false", "verdict": "'below_threshold'", "difference_um": "0",
            "findings": quoted(pair), "report": quoted({"instance_uid": "1.2"}),
        }),
        ("deliveries", _cross_join([(each,) for each in _KINDS]), {
            "id": f"(n - 1) * {len(_KINDS)} + column1", "scan_id": "n", "destination": "'pacs'",
            "result_id": "CASE WHEN column1 > 1 THEN n END", "kind": "column2",
            "sop_instance_uid": f"{uid} || n", "path": "n || column2", "state": "'delivered'",
            "queued_at": at(60), "tries": "1", "next_try_at": at(62), "delivered_at": at(62),
            "status": "0",
        }),
        ("answers", _cross_join([(each,) for each in _KINDS]), {
            **dict.fromkeys(("id", "delivery_id"), f"(n - 1) * {len(_KINDS)} + column1"),
            "asked_at": at(61), "answered_at": at(62), "status": "0",
        }),
        ("events", _cross_join([(each,) for each in _ACTIONS]), {
            "id": f"(n - 1) * {len(_ACTIONS)} + column1", "at": at(), "actor": "'octopacs'",
            "via": "'service'", "place": "'host'", "action": "column2", "detail": "'{}'",
            "hash": f"'{'d' * 64}'",
        }),
        ("subjects", _cross_join([(each,) for each in _ACTIONS]), {
            **dict.fromkeys(("id", "event_id"), f"(n - 1) * {len(_ACTIONS)} + column1"),
            "first_scan": "n", "last_scan": "n",
        }),
    ]  # fmt: skip
