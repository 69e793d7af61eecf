"""Retention: which files it deletes, and what still works without them."""

from datetime import UTC, datetime, timedelta

import pytest
from pydicom import uid

from tests.support import peers
from tests.support.builders import on_localizer, photograph, tiny_scan, with_localizer
from tests.support.site import Site
from worker.db.tables import Delivery, Scan
from worker.storage.retention import Retention
from worker.storage.spool import Spool


def age(site, *which, **span):
    site.change(Scan, *which, received_at=datetime.now(UTC) - timedelta(**span))


@pytest.fixture
def purge(configure, database):
    def purge(**limits):
        """Return the scans whose files are still there."""
        settings = configure(retention=limits)
        retention = Retention(settings, database, Spool(settings.data_dir))
        while retention.delete_next():
            pass
        scans = Site(settings, database, None).rows(Scan)
        return [each.id for each in scans if (settings.data_dir / each.path).exists()]

    return purge


def test_only_an_old_and_finished_study_whose_source_a_pacs_holds_is_deleted(small_site, purge):
    site, photos = small_site, [photograph() for _ in range(11)]
    photos[8].StudyInstanceUID = photos[7].StudyInstanceUID
    site.send(*photos, tiny_scan(SOPInstanceUID=photos[0].SOPInstanceUID))
    site.mark_delivered()
    age(site, Scan.id != 2, days=31)
    for number, state in {
        3: "pending",
        4: "unconfirmed",
        5: "failed",
        6: "canceled",
        11: "canceled",
    }.items():
        site.change(Delivery, Delivery.scan_id == number, state=state)
    for number, state in {7: "failed", 8: "queued"}.items():
        site.change(Scan, Scan.id == number, state=state)
    site.change(Scan, Scan.id == 11, from_archive=True)
    assert purge() == list(range(1, 13))
    assert purge(keep_days=30) == [2, 3, 4, 5, 6, 7, 8, 9, 12]
    assert len(site.files()) == 9


def test_the_disk_limit_deletes_oldest_first_and_no_more_than_needed(
    small_site, purge, monkeypatch
):
    small_site.send(*(photograph() for _ in range(5)))
    small_site.mark_delivered()
    age(small_site, Scan.id < 5, hours=2)
    monkeypatch.setattr(Spool, "used_percent", lambda _: 20 * len(small_site.files()))
    with Spool(small_site.settings.data_dir).block_deletion():
        assert purge(max_disk_percent=60) == [1, 2, 3, 4, 5]
    assert purge(max_disk_percent=60) == [3, 4, 5]
    assert purge(max_disk_percent=1) == [5]


def test_results_follow_up_and_withdrawal_work_after_files_are_deleted(
    small_site, exam, purge, command
):
    site, first = small_site, exam(PatientName="Müller^Zoë")
    site.send(first)
    site.change(Delivery, Delivery.kind == "source", state="delivered")
    age(site, days=2)
    assert purge(keep_days=1) == [1]
    site.mark_delivered()
    assert (purge(keep_days=1), site.files()) == ([], [])
    assert "has deleted: 1" in command("reprocess", 1)
    assert "deliver: 0.\nScans whose files" in command("resend", 1)
    site.send(later := exam(StudyDate="20260701", PatientName="Mueller^Zoe"))
    assert site.results(later)[0]["change"]
    assert site.results(first)[0]["thickness_um"]
    command("withdraw", 1, "--reason", "Wrong patient")
    (note,) = site.pending("rejection")
    assert (note.PatientName, len(note.ContentSequence)) == ("Müller^Zoë", 3)
    assert peers.validator_errors(note.filename) == []
    site.receive(first)
    assert purge(keep_days=1) == [1, 2]
    assert "analyse: 1" in command("reprocess", 1)
    site.work()
    assert "Files that are in order" in command("verify")


def test_withdraw_rejects_dependent_reports_whose_files_were_deleted(
    small_site, exam, purge, command
):
    site = small_site
    site.send(exam("R"), exam("L"), exam("R", StudyDate="20260701"))
    site.mark_delivered()
    age(site, days=2)
    assert purge(keep_days=1) == []
    assert "scan 3 is taken back too" in command("withdraw", 1, "--reason", "Wrong patient")
    rows = site.rows(Delivery, rejected=True)
    assert [(each.scan_id, each.kind) for each in rows if each.scan_id > 1] == [
        (2, "pdf"), (2, "comparison"), (3, "sr"), (3, "pdf"),
    ]  # fmt: skip
    assert site.rejected() == sorted(each.sop_instance_uid for each in rows)


def test_a_deleted_localizer_is_reported_and_can_be_resent_in_another_syntax(
    small_site, exam, purge, command
):
    site, cube = small_site, on_localizer(exam())
    site.send(photo := with_localizer(cube))
    site.mark_delivered()
    age(site, days=2)
    assert purge(keep_days=1) == []
    site.send(cube)
    assert "localizer came earlier" in site.results(cube)[0]["reason"]
    photo.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    site.send(photo)
    command("reprocess", 2)
    site.work()
    assert [each.state for each in site.rows(Scan)] == ["skipped", "analyzed"]
    command("verify")
