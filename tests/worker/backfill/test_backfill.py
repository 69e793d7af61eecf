"""Back-fill, against Orthanc."""

from contextlib import contextmanager

import pytest
from pydicom import dcmread, uid
from sqlalchemy import select, update

from ai.core.errors import UserError
from dicom_io.network.association import Peer
from dicom_io.network.errors import RejectedError
from dicom_io.network.storage_scu import echo
from tests.support import peers
from tests.support.builders import photograph, receive, tiny_scan
from tests.support.reception import reception
from worker.backfill.fetching import BackfillFetcher
from worker.backfill.planning import read_patients
from worker.backfill.retrieving import Retriever
from worker.db.engine import now
from worker.db.tables import BackfillStep, Delivery, Scan


class Archive:
    """Three visits with OCT, one without, and a service that may fetch them."""

    def __init__(self, orthanc, configure, database):
        self.orthanc, self.database = orthanc, database
        self.settings = configure(
            listener={"port": orthanc.caller_port, "min_free_mb": 0},
            senders=[{"ae_title": "DEVICE", "host": "127.0.0.1"}],
            destinations=[orthanc.as_destination()],
        )
        self.late = tiny_scan(PatientID="A", StudyDate="20240303")
        self.early = tiny_scan(PatientID="A", StudyDate="20240301")
        self.other = tiny_scan(PatientID="AB", StudyDate="20240302")
        self.other.compress(uid.RLELossless)
        visit = {"PatientID": "A", "StudyDate": "20240301"}
        self.localizer, alone, raw = (
            photograph(),
            photograph(),
            tiny_scan(SOPClassUID=uid.RawDataStorage),
        )
        alone.update(visit)
        for each in (self.localizer, raw):
            each.update(visit | {"StudyInstanceUID": self.early.StudyInstanceUID})
        for each in (self.late, self.early, self.other, self.localizer, alone, raw):
            orthanc.upload(each)

    @contextmanager
    def fetcher(self):
        with reception(self.settings, self.database) as receiver:
            retriever = Retriever(self.settings, receiver.admission, receiver.listener.storing)
            yield BackfillFetcher(self.settings.destinations[0], self.database, retriever)

    def fetch_all(self):
        with self.fetcher() as fetcher:
            while fetcher.work():
                pass

    def scans(self):
        with self.database.begin() as session:
            return session.scalars(select(Scan).order_by("id")).all()

    def uids(self):
        return [each.sop_instance_uid for each in self.scans()]


@pytest.fixture
def archive(orthanc, configure, database):
    return Archive(orthanc, configure, database)


def uids(*scans):
    return [each.SOPInstanceUID for each in scans]


@pytest.mark.parametrize(
    ("database_url", "method"),
    [("sqlite", "get"), ("postgresql", "move")],
    indirect=["database_url"],
)
def test_days_are_fetched_in_order_once_and_across_a_restart(archive, command, method):
    start = ["backfill", "start", "--from", "pacs", "--method", method, "--since", "2024-02-29"]
    assert "Days: 3" in command(*start, "--until", "20240302")
    with archive.fetcher() as fetcher:
        while not archive.scans():
            assert fetcher.work()
    archive.fetch_all()
    command(*start, "--until", "2024-03-02")
    archive.fetch_all()
    assert archive.uids() == uids(archive.localizer, archive.early, archive.other)
    fetched = dcmread(archive.settings.data_dir / archive.scans()[-1].path)
    assert (fetched.pixel_array == archive.other.pixel_array).all()
    assert {(each.priority, each.from_archive) for each in archive.scans()} == {(4, True)}
    with archive.database.begin() as session:
        assert session.scalars(select(Delivery)).all() == []
    assert "1 from pacs: done. 3 of 3 days searched, 2 of 2 studies" in command(
        "backfill", "status"
    )
    with archive.fetcher(), pytest.raises(RejectedError):
        echo(Peer("OCTOPACS", "127.0.0.1", archive.settings.listener.port), "PACS")


def test_a_list_of_patients_waits_for_live_scans_and_can_be_stopped(archive, command, tmp_path):
    (tmp_path / "list.csv").write_text("MS clinic\n\nName;Patient ID\nDoe;A\nRoe;NOBODY\n")
    mixed_up = tiny_scan(PatientID="B", StudyInstanceUID=archive.early.StudyInstanceUID)
    archive.orthanc.upload(mixed_up)
    command("backfill", "start", "--from", "pacs", "--patients", "list.csv")
    receive(archive.settings, archive.database, live := tiny_scan())
    archive.fetch_all()
    assert "It waits while scans are queued" in command("backfill", "status")
    with archive.database.begin() as session:
        session.execute(update(Scan).values(state="skipped"))
    command("backfill", "stop", 1)
    archive.fetch_all()
    assert archive.uids() == uids(live)
    command("backfill", "resume", 1)
    archive.fetch_all()
    assert archive.uids() == uids(live, archive.localizer, archive.early, archive.late)
    output = command("backfill", "status")
    assert ("found for line 5 of" in output, "NOBODY" in output) == (True, False)
    assert "pacs: done." in output


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_study_that_never_arrives_raises_an_alarm_and_blocks_no_other(
    archive, command, monkeypatch
):
    monkeypatch.setattr("worker.backfill.fetching.MAX_TRIES", 1)
    (lost,) = (
        path
        for path in archive.orthanc.folder.glob("??/??/*")
        if dcmread(path).SOPInstanceUID == archive.other.SOPInstanceUID
    )
    aside = lost.rename(lost.with_suffix(".aside"))
    command("backfill", "start", "--from", "pacs", "--since", "2024-03-02", "--until", "2024-03-03")
    archive.fetch_all()
    assert archive.uids() == uids(archive.late)
    assert "At a study of 2024-03-02: PACS at" in command("backfill", "status")
    assert "ALARM backfill" in command("status", exits=1)
    aside.rename(lost)
    command("backfill", "resume", 1)
    archive.fetch_all()
    assert archive.uids() == uids(archive.late, archive.other)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_truncated_c_find_response_is_not_treated_as_complete(
    configure, database, command, tmp_path
):
    with peers.Orthanc(tmp_path / "orthanc", LimitFindResults=1) as orthanc:
        archive = Archive(orthanc, configure, database)
        (tmp_path / "list.csv").write_text("patient_id\nA\n")
        command("backfill", "start", "--from", "pacs", "--patients", "list.csv")
        archive.fetch_all()
    with database.begin() as session:
        session.execute(update(BackfillStep).values(next_try_at=now(session)))
    assert "cut its answer short" in command("backfill", "status")
    archive.fetch_all()
    with database.begin() as session:
        (step,) = session.scalars(select(BackfillStep))
    assert (step.state, step.tries, "cannot be reached" in step.error) == ("pending", 1, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("12345\n67890\n", "header row with the column patient_id"),
        ("patient_id\n", "must list 1 to"),
        ("patient_id\n12345*\n", "Line 2 .* would match other patients"),
        ("patient_id,name\n,Doe\n", "Line 2 .* needs a patient ID"),
        ("patient_id\n1.2345E+11\n", "spreadsheet has rounded"),
    ],
)
def test_an_invalid_patient_list_is_refused_without_quoting_an_id(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        read_patients(tmp_path / "list.csv")
    assert "2345" not in str(caught.value).replace(str(tmp_path), "")
