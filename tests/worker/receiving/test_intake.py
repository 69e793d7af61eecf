"""Storing received objects: durability, duplicates, UID conflicts, admission and refusals."""

import os
import subprocess

import pytest
from pydicom import dcmread, uid
from sqlalchemy import event, text
from sqlalchemy.exc import DBAPIError

from ai.core.errors import UserError
from dicom_io.network.callers import Caller, OutOfResourcesError
from tests.support.builders import receive, save, tiny_scan
from tests.support.peers import program
from tests.support.queries import audit
from worker.receiving.admission import Admission
from worker.receiving.refusals import RefusalRecorder
from worker.settings.model import ListenerSettings, Settings
from worker.settings.peers import Sender
from worker.storage.spool import Spool


def scans(database):
    return audit(database, "scans")


def test_the_file_and_its_folder_are_synced_before_the_row_is_committed(
    service_settings, database, monkeypatch
):
    steps, fsync = [], os.fsync

    def spy(descriptor):
        steps.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    event.listen(database.kw["bind"], "commit", lambda _: steps.append("commit"))
    receive(service_settings, database, tiny_scan())
    (file,) = (service_settings.data_dir / "scans").iterdir()
    assert steps[-3:] == [file.stat().st_ino, file.parent.stat().st_ino, "commit"]


def test_a_resend_makes_no_second_scan_and_repairs_a_lost_file(service_settings, database):
    scan = tiny_scan()
    receive(service_settings, database, scan)
    path = service_settings.data_dir / scans(database)[0]["source"]
    path.unlink()
    receive(service_settings, database, scan)
    (row,) = scans(database)
    assert [each["kind"] for each in row["delivery"]["objects"]] == ["source"]
    assert path.exists()


def test_the_same_uid_with_other_bytes_is_kept_and_flagged(service_settings, database):
    for comment in ("A", "B"):
        receive(
            service_settings, database, tiny_scan(SOPInstanceUID="1.2.3", ImageComments=comment)
        )
    first, second = scans(database)
    assert (first["state"], second["state"]) == ("queued", "failed")
    assert "UID of scan 1" in second["reason"]
    assert second["delivery"]["objects"] == []
    assert len(list((service_settings.data_dir / "scans").iterdir())) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_malformed_attributes_affect_neither_the_file_name_nor_the_database(
    service_settings, database
):
    scan = tiny_scan(SOPInstanceUID="../../x", PatientID="7\0junk", AccessionNumber="9" * 9000)
    receive(service_settings, database, scan)
    (row,) = scans(database)
    assert (row["source"], row["patient"]["id"]) == (f"scans/{row['sha256']}.dcm", "7")


def test_a_scan_is_refused_on_a_full_disk_or_a_broken_database(service_settings, database):
    full = service_settings.model_copy(update={"listener": ListenerSettings(min_free_mb=1 << 40)})
    with pytest.raises(OutOfResourcesError, match="disk"):
        receive(full, database, tiny_scan())
    with database.begin() as session:
        session.execute(text("ALTER TABLE deliveries RENAME TO gone"))
    with pytest.raises(OutOfResourcesError, match="database"):
        receive(service_settings, database, tiny_scan())
    assert list((service_settings.data_dir / "scans").iterdir()) == []


def test_a_second_listener_leaves_the_transfers_of_the_first_alone(tmp_path):
    first, second = Spool(tmp_path), Spool(tmp_path)
    assert not second.has_listener()
    first.become_listener()
    (first.incoming / "arriving").touch()
    with pytest.raises(UserError, match="running"):
        second.become_listener()
    assert second.has_listener()
    assert (first.incoming / "arriving").exists()


def test_a_sender_must_match_both_ae_title_and_address():
    settings = Settings(senders=[Sender(ae_title="DEVICE", host="localhost")])
    admit = Admission(settings).admit
    assert admit(Caller("DEVICE", "127.0.0.1"))
    assert not admit(Caller("DEVICE", "127.0.0.2"))
    assert not admit(Caller("OTHER", "127.0.0.1"))


@pytest.mark.parametrize(
    "recoding", ["dcmconv +ti", "dcmconv +te -e +g", "dcmcjpeg", "dcmconv +td"]
)
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_resend_in_another_transfer_syntax_is_a_duplicate(
    service_settings, database, recoding, tmp_path
):
    scan, (tool, *options) = tiny_scan(), recoding.split()
    scan.private_block(0x0011, "MAKER", create=True).add_new(1, "LO", "one")
    receive(service_settings, database, scan)
    for private, count in (("one", 1), ("two", 2)):
        scan[0x00111001].value = private
        path = save(scan, tmp_path / "scan.dcm")
        subprocess.run([program(tool, "dcmtk"), *options, path, path], check=True)
        receive(service_settings, database, dcmread(path))
        assert len(scans(database)) == count


def test_the_same_uid_with_one_changed_pixel_is_a_conflict(service_settings, database):
    scan = tiny_scan()
    receive(service_settings, database, scan)
    scan.PixelData = scan.PixelData[:-1] + b"\xff"
    scan.compress(uid.RLELossless, generate_instance_uid=False)
    receive(service_settings, database, scan)
    assert [each["state"] for each in scans(database)] == ["queued", "failed"]


def test_refusals_are_recorded_once_the_database_is_back_and_a_flood_stays_small(database):
    refusals = RefusalRecorder(database)
    for k in range(500):
        refusals.note(Caller("DEVICE", "192.0.2.1"), "The disk is nearly full.", 0xA700)
        refusals.note(Caller(f"STRANGER{k}", "192.0.2.2"), "Unknown.", None)
        if k == 250:
            with database.begin() as session:
                session.execute(text("ALTER TABLE refusals RENAME TO away"))
            with pytest.raises(DBAPIError):
                refusals.record()
            with database.begin() as session:
                session.execute(text("ALTER TABLE away RENAME TO refusals"))
        elif k % 100 == 99:
            refusals.record()
    first, *others = audit(database, "refusals")
    assert (first["ae_title"], first["count"], first["status"]) == ("DEVICE", 500, "0xA700")
    assert sum(each["count"] for each in others) == 500
    assert len(others) <= 101
