"""`backup`, `restore` and `verify`."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url, select

from ai.core.errors import UserError
from tests.support.builders import photograph, tiny_scan
from tests.support.queries import audit
from tests.support.site import Site
from tests.support.ward import visit
from worker.admin.backups import restore
from worker.db.engine import connect
from worker.db.tables import Delivery, Scan, Table
from worker.settings.model import Settings
from worker.trail.verifying import verify


def everything(settings):
    database = connect(settings.database)
    with database.begin() as session:
        tables = Table.metadata.sorted_tables
        rows = {each.name: session.execute(select(each).order_by("id")).all() for each in tables}
    database.kw["bind"].dispose()
    return rows, {each.name: each.read_bytes() for each in settings.data_dir.glob("*/*")}


def test_a_backup_restores_into_either_database_and_processing_resumes(
    small_site, exam, command, configure, postgres, tmp_path
):
    small_site.send(exam("R"))
    assert "Files: 5, of which new: 5" in command("backup", "backup")
    small_site.send(exam("L"))
    small_site.receive(photograph())
    command("token", "issue", "alice")
    command("audit", "research")  # creates the pseudonym key, which must be restored
    assert "Files: 12, of which new: 7" in command("backup", "backup")
    assert not any(each.stat().st_mode & 0o077 for each in (tmp_path / "backup").rglob("*"))
    for k, url in enumerate([None, postgres()]):
        settings = configure(data_dir=tmp_path / f"new{k}", database_url=url)
        restore(settings, tmp_path / "backup")
        (rows, files), before = everything(settings), everything(small_site.settings)
        assert (rows["events"].pop().action, verify(connect(settings.database)).faults) == (
            "restore",
            [],
        )
        assert (rows, files) == (before[0] | {"tokens": []}, before[1])
        site = Site(settings, connect(settings.database), small_site.analysis)
        site.send(later := exam("R", StudyDate="20260701"))
        assert site.results(later)[0]["change"]
        assert [each.state for each in site.rows(Scan)] == ["analyzed"] * 2 + [
            "skipped",
            "analyzed",
        ]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_restore_recovers_a_scan_received_after_the_backup(small_site, command, tmp_path):
    site = small_site
    site.send(photograph())
    command("backup", "backup")
    site.send(late := photograph())
    with pytest.raises(UserError, match="holds records"):
        restore(site.settings, tmp_path / "backup")
    site.database.kw["bind"].dispose()
    (tmp_path / make_url(site.settings.database).database).unlink()
    assert "since the backup: 1" in command("restore", "backup")
    assert [(e.state, e.sop_instance_uid) for e in site.rows(Scan)][1] == (
        "failed",
        late.SOPInstanceUID,
    )
    command("verify")
    site = Site(site.settings, site.database, None)
    command("resend", 2)
    command("reprocess", 2)
    site.work()
    assert (site.rows(Scan)[1].state, len(site.rows(Delivery, scan_id=2))) == ("skipped", 1)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_corrupt_files_are_detected_and_never_overwrite_a_good_backup(
    small_site, exam, command, configure, tmp_path
):
    site, data = small_site, small_site.settings.data_dir
    site.send(exam(), photograph())
    command("backup", "backup")
    (scan, photo), (report,) = site.rows(Scan), site.rows(Delivery, kind="sr")
    for path in (scan.path, report.path):
        (data / path).write_bytes(b"rot")
    (data / photo.path).unlink()
    (data / "results/stray").touch()
    output = command("verify", exits=1)
    for line in (f"Damaged: {scan.path}", f"Missing: {photo.path}", "database: results/stray"):
        assert line in output
    (picture,) = (tmp_path / "backup").glob("results/*.npz")
    picture.write_bytes(b"rot")
    assert "of which new: 1" in (output := command("backup", "backup", "--check", exits=1))
    assert f"damaged in data_dir: {report.path}" in output
    assert picture.read_bytes() == (data / "results" / picture.name).read_bytes()
    assert all((tmp_path / "backup" / e.path).read_bytes() != b"rot" for e in (scan, report))

    elsewhere = configure(data_dir=tmp_path / "new", database_url=None)
    (tmp_path / "backup" / report.path).write_bytes(b"rot")
    with pytest.raises(UserError, match="missing or damaged"):
        restore(elsewhere, tmp_path / "backup")
    assert everything(elsewhere)[0]["scans"] == []
    with pytest.raises(UserError, match="not a backup"):
        restore(elsewhere, tmp_path / "octopacs.toml")


def test_a_backup_of_format_1_restores(service_settings, database):
    restore(service_settings, Path(__file__).parents[2] / "stored/backup-format-1")
    site = Site(service_settings, database, None)
    (scan,), (pending,) = site.rows(Scan), site.pending("source")
    assert (scan.state, scan.patient_id, pending.SOPInstanceUID) == (
        "queued",
        "PHANTOM",
        scan.sop_instance_uid,
    )


def test_recovered_scans_keep_their_order_and_get_no_destination_a_route_may_exclude(
    small_site, command, configure, tmp_path
):
    command("backup", "backup")
    for k in range(6):
        small_site.receive(tiny_scan(SOPInstanceUID="1.2.3", PatientID=str(k)))
        os.utime(small_site.settings.data_dir / small_site.rows(Scan)[-1].path, (k, k))
    routes = [{"name": "private", "senders": "DEVICE", "destinations": [], "review": "flagged"}]
    settings = configure(database_url=f"sqlite:///{tmp_path}/new.sqlite", routes=routes)
    restore(settings, tmp_path / "backup")
    rows = Site(settings, connect(settings.database), None).rows(Scan)
    assert [(each.patient_id, each.destinations, each.review) for each in rows] == [
        (str(k), [], "flagged") for k in range(6)
    ]


@pytest.mark.parametrize("is_numbered", [True, False])
def test_restore_takes_the_newest_backup_by_its_content(ward, command, tmp_path, is_numbered):
    ward.send(visit("anna", 2020))
    command("backup", folder := tmp_path / "backup")
    next(folder.glob("database-*")).rename(folder / "database-29990101T000000.000000Z.sqlite")
    command("withdraw", 1, "--reason", "Wrong patient")
    command("backup", folder)
    for each in () if is_numbered else folder.glob("database-*"):  # as an earlier release wrote
        with closing(sqlite3.connect(each)) as backup:
            backup.execute("PRAGMA user_version = 0")
    restore(settings := Settings(data_dir=tmp_path / "new"), folder)
    assert [each["state"] for each in audit(connect(settings.database), "scans")] == ["withdrawn"]
