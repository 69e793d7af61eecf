"""Work that must grow with the answer and not with the archive, counted in steps and not timed."""

import csv
from datetime import UTC, datetime

import pytest
from sqlalchemy import event, make_url

from benchmarks.archive import fill
from dicom_io.reading import study
from tests.support.queries import audit
from tests.support.ward import visit
from worker.audit.ledger_counts import count_ledger, quick_ledger
from worker.db.engine import connect
from worker.db.tables import Delivery, Scan
from worker.review.listing import load_review_list, next_to_review
from worker.settings.model import Settings
from worker.storage.retention import Retention
from worker.storage.spool import Spool

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def reviews(database):
    with database.begin() as session:
        return load_review_list(session).scans or next_to_review(session, None, "")


def steps_of(count, folder):
    """How many hundred instructions SQLite runs for each task, in an archive of `count` scans."""
    fill(url := make_url(f"sqlite:///{folder}/{count}.sqlite"), count)
    database, counted = connect(url), []
    event.listen(
        database.kw["bind"],
        "checkout",
        lambda connection, *_: connection.set_progress_handler(lambda: counted.append(1), 100),
    )
    settings = Settings(data_dir=folder, retention={"keep_days": 365})
    tasks = {
        "problems": lambda: audit(database, "problems"),
        "flags": lambda: audit(database, "flags", since="2199-01-01"),
        "scans": lambda: audit(database, "scans", since="2199-01-01"),
        "in doubt": lambda: audit(database, "patients", in_doubt=True),
        "reviews": lambda: reviews(database),
        "retention": Retention(settings, database, Spool(folder)).delete_next,
    }
    steps = {}
    for name, task in tasks.items():
        counted.clear()
        assert not task()
        steps[name] = len(counted)
    return steps


def test_finding_nothing_takes_no_more_steps_in_a_larger_archive(tmp_path):
    small, large = steps_of(40, tmp_path), steps_of(2000, tmp_path)
    assert {name: large[name] for name in large if large[name] > small[name] + 5} == {}


def test_the_quick_ledger_agrees_with_the_full_one(ward, command, monkeypatch):
    monkeypatch.setattr("worker.audit.ledger_counts._EXAMINED", 1)
    ward.send(*(visit("anna", year) for year in range(2020, 2025)))
    ward.mark_delivered()
    for number, state in enumerate(("failed", "canceled", "pending"), 1):
        ward.change(Delivery, Delivery.scan_id == number, state=state)
    ward.receive(visit("bert", 2020))
    with ward.database.begin() as session:
        quick = quick_ledger(session)
    assert (quick, quick.delivered) == (count_ledger(ward.database), 2)
    today = str(datetime.now(UTC).date())
    assert len(audit(ward.database, "results", since=today)) == 5


@only_sqlite
def test_one_more_cube_reads_each_header_of_its_study_once(ward, monkeypatch):
    ward.send(*(visit("anna", 2020, StudyInstanceUID="1.2") for _ in range(5)))
    read, paths = study.read_header, []
    monkeypatch.setattr(study, "read_header", lambda path: paths.append(path) or read(path))
    ward.send(visit("anna", 2020, StudyInstanceUID="1.2"))
    assert len(paths) == len(set(paths)) == 6


@only_sqlite
def test_exports_name_the_issuer_mark_superseded_rows_and_drift_keeps_a_withdrawn_scan(
    ward, command
):
    del (unreadable := visit("bert", 2020)).ImageLaterality
    unreadable.SharedFunctionalGroupsSequence[0].pop("FrameAnatomySequence", None)
    ward.send(*(visit("anna", 2020, eye, IssuerOfPatientID="X") for eye in "RL"), unreadable)
    ward.mark_delivered()
    before = audit(ward.database, "drift")
    command("withdraw", 1, 3, "--reason", "x")
    ward.work()
    ward.mark_delivered()
    assert (audit(ward.database, "drift"), before[0]["rejected_percent"]) == (before, 33.3)
    for query in ("scans", "problems", "results", "comparisons", "provenance", "held", "patients"):
        rows = csv.DictReader(command("audit", query, "--format", "csv").splitlines())
        assert "X" in [each["issuer"] for each in rows], query
    exported = command("audit", "results", "--superseded", "--format", "csv")
    assert {each["superseded"] for each in csv.DictReader(exported.splitlines())} == {"True"}
    assert len(ward.rows(Scan, state="withdrawn")) == 2
