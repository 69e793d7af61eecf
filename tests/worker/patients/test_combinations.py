"""Corrections, withdrawals, resends and erasures in combination with each other."""

from pydicom import uid

from tests.support.builders import on_localizer, with_localizer
from tests.support.ward import PEOPLE, corrected, expire, rot, visit
from worker.db.tables import Comparison, Delivery, Neuritis, Scan
from worker.patients.filing import new_record

AS_ANNA = PEOPLE["anna"]


def naming(ward, text):
    root = ward.settings.data_dir
    return [e for e in ward.files() if (root / e).is_file() and text in (root / e).read_bytes()]


def test_scan_queued_at_the_upgrade_is_told_apart_by_its_header(ward):
    ward.send(visit("anna", 2021))
    ward.receive(other := visit("bert", 2022, faint=True, PatientID="A", PatientName="Abel^Anna"))
    # As 0008 leaves a scan without `acquisition` or a result.
    ward.change(Scan, Scan.id == 2, birth_date=None, sex="", record_id=1, doubt=None)
    ward.work()
    assert (ward.trend(other), ward.alarms()) == ([], {"identity"})


def test_device_corrects_only_the_eye_of_a_moved_scan(ward):
    stray = visit("bert", 2022, "R", labeled="L", faint=True, **AS_ANNA)
    ward.send(visit("anna", 2021), visit("bert", 2021), stray)
    ward.correct("move", stray, to="B")
    ward.work()
    right = visit("bert", 2022, "R", faint=True, **AS_ANNA)
    for key in ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "PixelData"):
        setattr(right, key, getattr(stray, key))
    right.file_meta.MediaStorageSOPInstanceUID = stray.SOPInstanceUID
    ward.send(right)
    assert ward.rows(Scan)[2].reason_code == "corrected_by_device"
    found = ward.results(right)[0]
    assert (found["patient"]["id"], ward.trend(right), ward.alarms()) == ("B", [2021, 2022], set())


def test_unchanged_resend_of_a_moved_and_deleted_scan(ward):
    stray = visit("bert", 2022, faint=True, **AS_ANNA)
    ward.send(visit("anna", 2021), stray, anna := visit("anna", 2023))
    ward.correct("move", stray, to="B", name="Bach^Bert")
    ward.work()
    ward.mark_delivered()
    expire(ward, 2)
    stray.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    ward.send(stray)
    assert (ward.trend(anna), len(ward.rows(Scan)), ward.alarms()) == ([2021, 2023], 3, set())


def test_withdrawing_a_devices_correction_before_its_job(ward, command):
    wrong = visit("bert", 2022, faint=True, **AS_ANNA)
    ward.send(visit("anna", 2021), wrong, anna := visit("anna", 2023))
    ward.mark_delivered()
    ward.receive(corrected(wrong, **PEOPLE["bert"]))
    command("withdraw", 4, "--reason", "x")
    command("withdraw", 2, "--reason", "x")
    ward.send(last := visit("anna", 2024))
    assert (ward.trend(anna), ward.trend(last), bool(ward.rejected()), ward.alarms()) == (
        [2021, 2023],
        [2021, 2023, 2024],
        True,
        set(),
    )


def test_split_rejects_a_superseded_comparison_of_two_people(ward):
    right = visit("anna", 2021, "R")
    twin = visit("bert", 2021, "L", faint=True, **AS_ANNA, StudyTime="0905")
    ward.send(right, twin)
    ward.mark_delivered()
    ward.send(visit("anna", 2021, "L", StudyTime="0910"))
    ward.mark_delivered()
    shown = [
        e.sop_instance_uid
        for e in ward.rows(Delivery, scan_id=2)
        if e.kind in ("pdf", "comparison")
    ]
    assert len(shown) == 2
    done = ward.correct("split", twin)
    assert set(shown) <= set(ward.rejected()), done.sentences()


def test_moving_a_same_day_stray_clears_the_true_scans_caution(ward):
    stray = visit("bert", 2021, **AS_ANNA)
    true = visit("anna", 2021, StudyTime="0930")
    ward.send(stray, true, visit("anna", 2021, "L", StudyTime="0935"))
    assert ward.cautions(true) == ["vessels_differ"]
    ward.correct("move", stray, to="B", name="Bach^Bert")
    ward.work()
    assert (ward.cautions(true), [c.superseded for c in ward.rows(Comparison)], ward.alarms()) == (
        [],
        [True, False],
        set(),
    )


def test_erasure_covers_the_copy_that_the_device_corrected(ward, command):
    ward.send(typo := visit("anna", 2021, PatientID="A-TYPO"))
    ward.send(corrected(typo, PatientID="A"))
    ward.mark_delivered()
    command("erase", "--patient", "A", "--yes")
    assert ([e.patient_name for e in ward.rows(Scan)], naming(ward, b"Abel")) == (["", ""], [])


def test_device_corrected_birth_date_keeps_the_record(ward, command):
    ward.send(typo := visit("anna", 2021, PatientBirthDate="19800110"))
    command("optic-neuritis", "--patient", "A", "--eye", "R", "--onset", "2021-06-01")
    ward.send(corrected(typo, **AS_ANNA))
    assert (ward.records(), ward.rows(Neuritis)[0].record_id) == (
        [[1, 2]],
        ward.rows(Scan)[1].record_id,
    )


def test_patient_option_after_a_device_corrected_a_birth_date(ward, command):
    ward.send(visit("anna", 2021), typo := visit("anna", 2022, PatientBirthDate="19800110"))
    ward.send(corrected(typo, **AS_ANNA))
    assert ward.alarms() == set()
    assert "Which patient" not in command("resend", "--patient", "A")


def joined_before_the_upgrade(ward):
    ward.send(visit("bert", 2021, faint=True, **AS_ANNA), anna := visit("anna", 2022))
    ward.mark_delivered()
    with ward.database.begin() as session:
        record = new_record(session, "A", "")
    ward.change(Scan, Scan.id == 1, patient_name="Abel^Berta", doubt="shared_id")
    ward.change(Scan, Scan.id == 2, record_id=record, doubt="shared_id")
    assert (ward.trend(anna), ward.alarms()) == ([2021, 2022], {"identity"})
    return anna


def test_erasing_one_of_two_people_joined_before_the_upgrade(ward, command):
    anna = joined_before_the_upgrade(ward)
    command("erase", "--record", 1, "--yes")
    ward.work()
    assert (ward.trend(anna), ward.alarms()) == ([], set())


def test_reprocessed_report_that_joined_two_people_is_rejected(ward, command):
    joined_before_the_upgrade(ward)
    (wrong,) = ward.rows(Delivery, scan_id=2, kind="sr")
    command("reprocess", 2)
    ward.work()
    ward.mark_delivered()
    ward.correct("split", patient="A")
    assert wrong.sop_instance_uid in ward.rejected()


def test_damaged_localizer_of_another_study_does_not_loop(ward):
    scan = on_localizer(visit("anna", 2021))
    photo = with_localizer(scan, **AS_ANNA)
    photo.StudyInstanceUID = uid.generate_uid()
    ward.send(photo)
    rot(ward, ward.rows(Scan)[0].path)
    ward.receive(scan)
    for _ in range(2):
        ward.worker.run(2)
    row = ward.rows(Scan)[1]
    assert (row.state != "queued", row.attempt) == (True, 1)


def test_moving_a_scan_back_ends_its_caution(ward):
    ward.send(visit("anna", 2021), visit("bert", 2021), scan := visit("anna", 2022))
    for patient in "BA":
        ward.correct("move", scan, to=patient)
        ward.work()
    assert (ward.rows(Scan)[2].moved, ward.trend(scan)) == (False, [2021, 2022])


def test_an_overruled_mismatch_does_not_return_with_the_next_visit(ward):
    ward.send(visit("anna", 2021), odd := visit("bert", 2022, **AS_ANNA))
    ward.correct("same_eye", odd)
    ward.send(last := visit("anna", 2023))
    assert (ward.trend(last), ward.alarms()) == ([2021, 2022, 2023], set())
