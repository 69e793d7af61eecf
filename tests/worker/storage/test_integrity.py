"""No damaged file is measured or sent, and a resend sets all right."""

import shutil

import pytest
from pydicom import dcmread, uid
from sqlalchemy import delete

from dicom_io.reading.content import is_whole_result
from tests.support import peers
from tests.support.builders import on_localizer, with_localizer
from tests.support.console import console
from tests.support.ward import PEOPLE, rot, visit
from worker.db.tables import Damage, Delivery, Result, ResultFile, Scan

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def pacs(service_settings, tmp_path):
    with peers.storescp(tmp_path / "pacs", service_settings.destinations[0].port):
        yield lambda: [dcmread(each) for each in (tmp_path / "pacs").iterdir()]


@pytest.mark.parametrize("is_reencoded", [False, True])
def test_a_damaged_source_is_neither_measured_nor_sent_until_it_comes_again(
    ward, pacs, command, is_reencoded
):
    ward.receive(scan := visit("anna", 2021))
    rot(ward, ward.rows(Scan)[0].path)
    ward.work()
    ward.deliver()
    assert (ward.volumes, pacs(), ward.rows(Result)) == ([], [], [])
    assert (ward.rows(Scan)[0].reason_code, ward.alarms()) == (
        "damaged_in_spool",
        {"damaged", "failed"},
    )
    if is_reencoded:
        scan.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    ward.send(scan)
    ward.deliver()
    assert [each.PixelData for each in pacs() if "PixelData" in each] == [scan.PixelData]
    assert (len(pacs()), len(ward.rows(Scan)), ward.alarms()) == (4, 1, set())
    assert "in order: 5" in command("verify")


@only_sqlite
def test_damage_during_an_analysis_or_in_the_localizer_gives_no_result(ward):
    photo = with_localizer(scan := on_localizer(visit("anna", 2021)), **PEOPLE["anna"])
    ward.send(photo)
    ward.during_analysis.append(lambda: rot(ward, ward.rows(Scan)[0].path))
    ward.send(scan)
    assert (ward.results(scan), ward.alarms()) == ([], {"damaged", "failed"})
    ward.send(photo)
    assert (len(ward.results(scan)), ward.alarms()) == (1, set())


@only_sqlite
def test_damage_found_by_a_reprocess_leaves_the_result_and_the_trend(ward, command):
    ward.send(first := visit("anna", 2021))
    rot(ward, ward.rows(Scan)[0].path)
    command("reprocess", 1)
    ward.send(second := visit("anna", 2022))
    assert (len(ward.results(first)), ward.trend(second), ward.rejected()) == (1, [2021, 2022], [])


@pytest.mark.parametrize("has_hashes", [True, False])
def test_a_cut_seg_is_found_by_verify_and_backup_and_never_sent(
    small_site, exam, pacs, command, tmp_path, has_hashes
):
    site = small_site
    site.send(scan := exam())
    site.mark_delivered()
    command("backup", tmp_path / "backup")
    if not has_hashes:  # as after an upgrade
        with site.database.begin() as session:
            session.execute(delete(ResultFile))
    rot(site, seg := site.rows(Delivery, kind="seg")[0].path, keep=0.5)
    assert f"Damaged: {seg}" in command("verify", exits=1)
    assert len(site.rows(ResultFile)) == 3 + has_hashes
    assert seg in command("backup", tmp_path / "backup", "--check", exits=1)
    assert "ALARM damaged" in command("status", exits=1)
    command("resend", 1)
    site.deliver()
    assert sorted(each.Modality for each in pacs()) == ["DOC", "OPT", "SR"]
    if has_hashes:
        site.send(scan)
    else:
        shutil.copyfile(tmp_path / "backup" / seg, site.settings.data_dir / seg)
    assert "Damaged" not in command("verify")
    site.deliver()
    assert ([each.Modality for each in pacs()].count("SEG"), site.rows(Damage)) == (1, [])


@only_sqlite
def test_a_result_from_before_hashes_counts_as_whole_only_if_nothing_is_cut(small_site, exam):
    small_site.send(exam("R"), exam("L"))
    for each in small_site.rows(Delivery, scan_id=2)[1:]:
        content = (file := small_site.settings.data_dir / each.path).read_bytes()
        assert is_whole_result(file)
        for end in (*range(0, len(content), len(content) // 12), *range(-14, 0)):
            file.write_bytes(content[:end])
            assert not is_whole_result(file), (each.kind, end)


@only_sqlite
def test_damaged_pictures_of_one_eye_do_not_cost_the_other_its_report(small_site, exam):
    small_site.send(exam("R"))
    rot(small_site, small_site.rows(Result)[0].files["pictures"], keep=0.5)
    small_site.send(exam("L"))
    assert (small_site.pages(), len(small_site.pending("comparison"))) == ([b"R", b"L"], 1)


@only_sqlite
def test_the_console_serves_no_damaged_report_or_bscan(small_site, exam):
    small_site.send(exam())
    for each in small_site.rows(Delivery):
        rot(small_site, each.path)
    with console(small_site.settings, small_site.database) as web:
        for path in ("report.pdf", "frames/1.png"):
            assert web.api_client().get(f"/api/v1/scans/1/{path}").status_code == 404


def test_a_damaged_rejection_note_is_written_again(ward, pacs):
    ward.send(stray := visit("bert", 2021, **PEOPLE["anna"]))
    ward.mark_delivered()
    ward.correct("move", stray, to="B", name="Bach^Bert")
    cited = ward.rejected()
    rot(ward, ward.rows(Delivery, kind="rejection")[0].path)
    ward.work()
    ward.deliver()
    assert [e.state for e in ward.rows(Delivery, kind="rejection")] == ["canceled", "delivered"]
    (note,) = (each for each in pacs() if each.Modality == "KO")
    named = {e.value for e in note.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
    assert (named, len(cited), ward.alarms()) == (set(cited), 3, set())
