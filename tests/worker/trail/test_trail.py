"""The audit trail and its hash chain, and `erase`."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from ai.core.errors import UserError
from dicom_io.network.callers import Caller
from tests.support import peers
from tests.support.builders import photograph
from tests.support.queries import audit
from worker.db.tables import Delivery, Event, Scan, Table
from worker.receiving.refusals import RefusalRecorder
from worker.storage.reconciliation import sweep_files
from worker.storage.retention import Retention
from worker.storage.spool import Spool
from worker.trail.actions import Action
from worker.trail.chain import LONGEST_RUN, Head, runs_of
from worker.trail.verifying import verify
from worker.trail.writing import record_event

PERSON = {"PatientID": "ID4711", "PatientName": "Zzyzx^Quill", "AccessionNumber": "ACC0815"}


def write(database, *scans):
    with database.begin() as session:
        record_event(session, Action.VIEW, scans, of="ü")


def dump(site, *names):
    with site.database.begin() as session:
        return str([session.execute(text(f"SELECT * FROM {name}")).all() for name in names])


def test_the_trail_records_a_scans_lifecycle_without_patient_data(
    small_site, exam, command, configure, monkeypatch, tmp_path
):
    site, scan = small_site, exam(**PERSON)
    monkeypatch.setenv("SUDO_USER", "alice")
    site.send(scan, scan)
    site.deliver()  # to a PACS that is down
    command("cancel", 1, "--to", "pacs")
    command("resend", 1)
    command("retry")
    command("audit", "results", "--patient", "ID4711", "--format", "csv")
    command("audit", "drift", "--patient", "ID4711")
    command("optic-neuritis", "--patient", "ID4711", "--eye", "R", "--onset", "2026-01-01")
    command("reprocess", 1)
    command("withdraw", 1, "--reason", "It is Zzyzx")
    command("withdraw", 1, "--reason", "Again")
    assert site.rows(Scan)[0].reason == "It is Zzyzx"
    with peers.storescp(tmp_path / "pacs", site.settings.destinations[0].port):
        site.deliver()
    site.change(Scan, received_at=datetime.now(UTC) - timedelta(days=9))
    keeping = configure(retention={"keep_days": 1})
    assert Retention(keeping, site.database, Spool(keeping.data_dir)).delete_next()
    by_alice = [
        "cancel",
        "resend",
        "retry",
        "export",
        "view",
        "neuritis",
        "reprocess",
        "withdrawal",
    ]
    assert [(e["user"], e["action"]) for e in audit(site.database, "trail", patient="ID4711")] == [
        ("DEVICE", "receipt"), ("octopacs", "attempt"), ("octopacs", "result"),
        ("DEVICE", "receipt"), ("octopacs", "delivery"), *(("alice", each) for each in by_alice),
        ("octopacs", "delivery"), ("octopacs", "deletion"),
    ]  # fmt: skip
    assert len(audit(site.database, "trail", user="ALICE")) == len(by_alice)
    stored, private = dump(site, "events"), [*PERSON.values(), "Zzyzx", scan.SOPInstanceUID]
    assert [each for each in private if each in stored] == []


def test_erase_removes_all_patient_data_and_keeps_the_trail_intact(small_site, exam, command):
    site, gone = small_site, [exam(eye, **PERSON) for eye in "RL"]
    site.send(exam(PatientID="OTHER"))
    kept = site.files()
    site.send(*gone)
    command("optic-neuritis", "--patient", "ID4711", "--eye", "R", "--onset", "2026-01-01")
    with pytest.raises(UserError, match="still being worked on"):
        command("erase", "--patient", "ID4711", "--yes")
    with pytest.raises(UserError, match="ID is empty"):
        command("erase", "--patient", " ", "--yes")
    command("cancel", "--to", "pacs", "--all")
    assert "no PACS is known to hold: 2" in command("erase", "--patient", "ID4711", exits=1)
    assert len(audit(site.database, "held", patient="ID4711")) == 3
    assert "scans 2, 3" in command("erase", "--patient", "ID4711", "--yes")
    stored = dump(site, *Table.metadata.tables).lower().encode()
    if site.settings.database.get_backend_name() == "sqlite":
        stored += Path(site.settings.database.database).read_bytes().lower()
    private = ["id4711", "zzyzx", "acc0815", gone[0].StudyInstanceUID, gone[1].SOPInstanceUID]
    assert [each for each in private if each.encode() in stored] == []
    assert (site.files(), len(audit(site.database, "results"))) == (kept, 1)
    assert audit(site.database, "trail", scan=[3])[-1]["action"] == "erasure"
    assert [each["scan"] for each in audit(site.database, "held")] == [1]
    assert [each["scan"] for each in audit(site.database, "problems")] == [1]
    assert (len(audit(site.database, "research")), len(audit(site.database, "provenance"))) == (
        1,
        3,
    )
    for correction in (["withdraw", "--reason", "x"], ["reprocess"], ["resend"]):
        with pytest.raises(UserError, match="scan 2 was erased"):
            command(*correction, 2)
    command("resend", "--all")
    assert {each.scan_id for each in site.rows(Delivery, state="pending")} == {1}
    assert audit(site.database, "ledger")[0]["balances"]
    assert ("intact" in command("audit", "verify"), "in order" in command("verify")) == (True, True)


def test_a_scan_resent_between_erasure_and_the_sweep_keeps_its_file(small_site, command):
    site, scan = small_site, photograph()
    (listeners := Spool(site.settings.data_dir)).become_listener()
    site.send(scan, photograph())
    site.mark_delivered()
    assert "next sweep" in command("erase", "--patient", scan.PatientID, "--yes")
    site.receive(scan)
    sweep_files(site.database, listeners)
    assert site.files() == [site.rows(Scan, id=3)[0].path]
    # Delivery IDs are not reused, or a late response for the erased scan would count for this one.
    assert [each.id for each in site.rows(Delivery, scan_id=3)] == [3]


def test_verify_names_whatever_was_altered_removed_or_cut_off(database, command):
    for number in range(1, 13):
        write(database, number, number + 2)
    head = command("audit", "head")
    assert "intact" in command("audit", "verify", "--head", head)

    def tamper(*statements):
        with database.begin() as session:
            for each in statements:
                session.execute(text(each))

    is_sqlite = database.kw["bind"].dialect.name == "sqlite"
    own = "REPLACE INTO events SELECT * FROM events" if is_sqlite else "TRUNCATE subjects"
    for statement in ("UPDATE events SET actor = 'x'", "DELETE FROM subjects", own):
        with pytest.raises(DBAPIError, match="only be added to"):
            tamper(statement)
    for table in ("events", "subjects"):
        names = ["no_update", "no_delete"] if is_sqlite else [f"no_change ON {table}"]
        tamper(*(f"DROP TRIGGER {table}_{each}" for each in names))
    tamper("DELETE FROM subjects WHERE event_id = 12", "DELETE FROM events WHERE id = 12")
    command("audit", "verify")
    assert "once reached 12" in command("audit", "verify", "--head", head, exits=1)
    write(database, 12, 14)
    assert "not the one" in command("audit", "verify", "--head", head, exits=1)
    tamper(
        "DELETE FROM subjects WHERE event_id IN (1, 8, 9) OR first_scan = 12 AND event_id = 10",
        "DELETE FROM events WHERE id IN (1, 8, 9)",
        "UPDATE events SET actor = 'mallory' WHERE id = 3",
        "UPDATE events SET at = '2020-01-01 00:00:00.000000' WHERE id = 4",
        "UPDATE subjects SET last_scan = 99 WHERE event_id = 6",
        "DELETE FROM subjects WHERE event_id = 12 AND first_scan = 14",
    )
    output = command("audit", "verify", exits=1).replace(", or the hash before it", "")
    assert output.splitlines() == [
        "Event 1 was removed.",
        *(f"Event {number} was altered." for number in (3, 4, 6)),
        "Events 8 to 9 were removed.",
        "Event 12 was altered.",
    ]


def test_concurrent_writers_make_one_chain_and_a_rollback_leaves_no_gap(database):
    def work(number):
        with pytest.raises(KeyError), database.begin() as session:  # noqa: PT012
            record_event(session, Action.VIEW)
            raise KeyError
        write(database, number)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(1, 41)))
    found = verify(database)
    assert (found.faults, found.head.number) == ([], 40)


def test_the_hash_is_the_one_that_the_manual_states(small_site):
    write(small_site.database, 1, 2, 5)
    (event,) = small_site.rows(Event)
    fields = f'"{"0" * 64}",1,"{event.at:%Y-%m-%dT%H:%M:%S.%f}+00:00","octopacs","service"'
    rest = f'"{event.place}","view",{json.dumps(event.detail)},[[1,2],[5,5]]'
    assert event.hash == hashlib.sha256(f"[{fields},{rest}]".encode("ascii")).hexdigest()
    assert Head.parse(f" 1:{event.hash.upper()}\r\n") == Head(1, event.hash)


@given(st.lists(st.tuples(st.integers(1, 900), st.integers(0, 450)), max_size=4))
def test_scan_id_ranges_cover_exactly_their_scans(spans):
    scans = [each for first, count in spans for each in range(first, first + count)]
    runs = runs_of(scans)
    assert [each for first, last in runs for each in range(first, last + 1)] == sorted(set(scans))
    assert all(last - first < LONGEST_RUN for first, last in runs)


def test_a_flood_of_refusals_is_counted_in_few_events(database):
    refusals = RefusalRecorder(database)
    for _ in range(20):
        for caller in range(50):
            refusals.note(Caller(str(caller), "192.0.2.1"), "Unknown.", None)
        refusals.record_when_due()
    refusals.record()
    counts = [each["detail"]["count"] for each in audit(database, "trail")]
    assert (len(counts), sum(counts)) == (100, 1000)
