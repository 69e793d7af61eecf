"""Database migrations, from an empty database and from each earlier revision."""

import itertools
import json
import tarfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, date, datetime, timedelta
from multiprocessing import get_context
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydicom import dcmread
from sqlalchemy import MetaData, func, make_url, select, text
from sqlalchemy import Table as SqlTable
from sqlalchemy.orm import sessionmaker

from ai.core.errors import UserError
from ai.models.cards import file_sha256
from tests.support import peers
from tests.support.builders import photograph, save, tiny_scan
from tests.support.peers import free_port
from tests.support.queries import audit
from tests.support.site import Site
from worker.db.engine import connect, make_engine
from worker.db.migrate import list_revisions, upgrade
from worker.db.tables import Neuritis, Result, Scan, Table
from worker.db.tables.scans import TOMOGRAM
from worker.delivery.sending import DeliverySender
from worker.patients.filing import new_record
from worker.queue.claims import claim_scan
from worker.storage.spool import Spool
from worker.trail.verifying import verify


def test_the_migrations_build_the_tables_that_the_code_expects(database):
    with database.begin() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Table.metadata) == []


def test_each_revision_has_the_number_in_its_file_name_and_the_highest_is_the_head():
    (config := Config()).set_main_option("script_location", "migrations:.")
    history = [each.revision for each in ScriptDirectory.from_config(config).walk_revisions()]
    assert history == sorted(list_revisions(), reverse=True)


def test_several_processes_may_upgrade_at_once(database_url):
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        assert list(pool.map(upgrade, [make_url(database_url)] * 3)) == [None] * 3


def test_a_database_from_a_newer_release_is_left_alone(database, service_settings):
    with database.begin() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UserError, match="newer octopacs"):
        upgrade(service_settings.database)


def test_an_unreachable_database_gives_an_error_without_the_password():
    with pytest.raises(UserError, match="cannot be used") as caught:
        upgrade(make_url(f"postgresql+psycopg://me:hunter2@127.0.0.1:{free_port()}/x"))
    assert "hunter2" not in str(caught.value)


def fill(url, revision, rows):
    """Create a database of that revision with these rows. Return its reflected tables."""
    config, engine, old = Config(), make_engine(url), MetaData()
    config.set_main_option("script_location", "migrations:.")
    filler = {str: "x", int: 1, bool: False, datetime: datetime.now(UTC)}
    coded = {"state": "failed", "outcome": "analyzed", "ms_outcome": "not_assessable"}
    coded["verdict"] = "not_assessable"
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
        old.reflect(connection)
        for table, values in ((old.tables[name], e) for name in rows for e in rows[name]):
            needed = [c for c in table.c if not (c.nullable or c.name in ("id", *values))]
            row = {c.name: coded.get(c.name, filler[c.type.python_type]) for c in needed}
            connection.execute(table.insert().values(row | values))
    engine.dispose()
    return old


@pytest.mark.parametrize(
    "revision", ["0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008"]
)
def test_each_earlier_revision_upgrades_with_its_results(database_url, revision):
    findings = {"outcome": "analyzed", "ms": {"score": 0.5}, "fluid_nl": {"IRF": 1.5}}
    rows = {"scans": [{"patient_id": "P"}], "results": [{"findings": findings}]}
    if revision >= "0008":
        rows = {"patients": [{"patient_id": "P"}], **rows}
    fill(make_url(database_url), revision, rows)
    engine = make_engine(make_url(database_url))
    upgrade(make_url(database_url))
    (result,) = audit(sessionmaker(engine, expire_on_commit=False), "results", patient="P")
    engine.dispose()
    assert (result["ms"]["score"], result["fluid_nl"]) == (0.5, {"IRF": 1.5})
    assert (result["change"], result["inter_eye"]) == (None, None)


def test_the_upgrade_fills_search_columns_and_the_input_hash_only_where_certain(database_url):
    url, later = make_url(database_url), datetime.now(UTC) + timedelta(days=1)
    scan = {"patient_name": "Müller^Anna", "study_date": "2026.01.05", "sha256": "a"}
    rows = {
        "scans": [scan, {"sha256": "b", "returned_at": later}],
        "results": [{"findings": {}}, {"findings": {}, "scan_id": 2}],
    }
    fill(url, "0005", rows)
    upgrade(url)
    with (database := connect(url)).begin() as session:
        derived = session.execute(select(Scan.name_key, Scan.study_day).order_by("id")).all()
    assert derived == [("mulleranna", date(2026, 1, 5)), ("x", None)]
    assert [each["input_sha256"] for each in audit(database, "provenance")] == ["a", None]
    database.kw["bind"].dispose()


@pytest.mark.parametrize("revision", ["0002", "0003"])
def test_pending_work_and_file_records_survive_the_upgrade(service_settings, revision, tmp_path):
    url, spool = service_settings.database, Spool(service_settings.data_dir)
    save(scan := tiny_scan(), spool.root / "scans/a.dcm")
    sha256 = file_sha256(spool.root / "scans/a.dcm")
    pending = {"destination": "pacs", "state": "pending", "tries": 2}
    rows = {
        "scans": [
            {"path": "scans/a.dcm", "state": "analyzed", "sha256": sha256},
            {"path": "scans/b.dcm", "state": "queued", "sha256": "b", "attempt": 2},
        ],
        "results": [{"findings": {}}, {"findings": {}, "scan_id": 2}],
        "comparisons": [{"left_result_id": 2, "findings": {}, "report": {"instance_uid": "1.2"}}],
        "deliveries": [
            pending | {"kind": "source", "path": "scans/a.dcm"},
            pending
            | {"kind": "sr", "path": "results/1.1.dcm", "result_id": 1, "state": "delivered"},
        ],
    }
    before = fill(url, revision, rows)
    upgrade(url)
    database = connect(url)
    with database.begin() as session:
        for table in before.tables.values():
            if table.name in rows:
                kept = select(*(column for column in table.c if column.name != "reading"))
                found = session.execute(kept.order_by("id")).mappings().all()
                assert all(
                    row.items() >= e.items() for row, e in zip(found, rows[table.name], strict=True)
                )
        assert [each.files for each in session.scalars(select(Result).order_by("id"))] == [
            {"sr": "results/1.1.dcm"},
            {"comparison": "results/1.2.dcm"},
        ]
        assert claim_scan(session, 2, "new", timedelta(minutes=1)).analyze
    (pacs,) = service_settings.destinations
    with peers.storescp(tmp_path / "pacs", pacs.port):
        assert DeliverySender(pacs, service_settings, database).send_next()
    database.kw["bind"].dispose()
    assert dcmread(next((tmp_path / "pacs").iterdir())).PixelData == scan.PixelData


@pytest.fixture
def stored_site(service_settings, tmp_path, small_analysis, stub_pages):
    """A database and a spool that release 0.2.0 wrote from synthetic scans, after the upgrade."""
    with tarfile.open(Path(__file__).parents[2] / "stored/service-0006.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    source = make_engine(make_url(f"sqlite:///{tmp_path}/database.sqlite"))
    tables, target = (
        fill(service_settings.database, "0006", {}),
        make_engine(service_settings.database),
    )
    with source.begin() as old, target.begin() as new:
        for table in (each for each in tables.sorted_tables if each.name != "alembic_version"):
            stored = SqlTable(table.name, MetaData(), autoload_with=old)
            for row in old.execute(stored.select()).mappings():
                values = {
                    k: v.replace(tzinfo=UTC) if isinstance(v, datetime) else v
                    for k, v in row.items()
                }
                new.execute(
                    table.insert().values({k: v for k, v in values.items() if v is not None})
                )
            if new.dialect.name == "postgresql":
                sequence = func.pg_get_serial_sequence(table.name, "id")
                new.execute(select(func.setval(sequence, func.max(table.c.id))))
    source.dispose(), target.dispose()
    upgrade(service_settings.database)
    database = connect(service_settings.database)
    yield Site(service_settings, database, small_analysis)
    database.kw["bind"].dispose()


def test_stored_results_stay_current_when_their_studies_get_another_image(stored_site):
    before = audit(stored_site.database, "results")
    for study in {each.study_instance_uid for each in stored_site.rows(Scan)}:
        photo = photograph()
        photo.StudyInstanceUID = study
        stored_site.send(photo)
    assert len(before) == 11
    assert audit(stored_site.database, "results")[:11] == before
    assert not stored_site.volumes
    assert [each["superseded"] for each in audit(stored_site.database, "comparisons")] == [False]
    assert not verify(stored_site.database, []).faults


def test_the_upgrade_derives_reason_and_caution_codes_from_stored_text(stored_site):
    assert [each.reason_code for each in stored_site.rows(Scan)] == [
        *[None] * 4, "poor_quality", "geometry_conflict", "laterality_missing", "split_cube",
        "split_cube", "not_a_raster", "not_tomography", "uid_conflict", "withdrawn",
    ]  # fmt: skip
    for code, scans in {"may_be_wet": [4], "Upside down": [5], "split_cube": [8, 9]}.items():
        for query in ("scans", "results"):
            assert sorted(e["scan"] for e in audit(stored_site.database, query, code=code)) == scans
    assert [e["scan"] for e in audit(stored_site.database, "scans", code="withdrawn")] == [13]
    with stored_site.database.begin() as session:
        listed = session.scalar(text("SELECT caution_codes FROM audit_results WHERE scan = 4"))
    assert json.loads(listed) == ["may_be_wet", "device_not_validated", "lossy_compression"]


def test_the_upgrade_files_two_people_under_one_id_apart_with_their_neuritis(database_url):
    def scan(name, born, patient_id="P"):
        stated = {"patient_id": patient_id, "patient_name": name, "sop_class_uid": TOMOGRAM}
        acquisition = {"birth_date": born, "sex": "FEMALE"}
        return stated | {"acquisition": acquisition, "sha256": str(next(numbers))}

    numbers, url = itertools.count(), make_url(database_url)
    scans = [scan("Berg^Søs", "1980-01-01"), scan("Bach^Bea", "1950-01-01"), scan("", None)]
    scans += [scan("Neu^Søs", "1980-01-01"), scan("A", None, ""), scan("A", None, "")]
    onset = {"patient_id": "P", "eye": "R", "onset": date(2020, 1, 1)}
    fill(url, "0007", {"scans": scans, "neuritis": [onset]})
    upgrade(url)
    found = audit(database := connect(url), "patients")
    assert sorted((each["scans"], bool(each["doubt"])) for each in found) == [
        ([1, 4], True), ([2], True), ([3], True), ([5], False), ([6], False),
    ]  # fmt: skip
    assert (found[0]["birth_date"], found[0]["sex"]) == ("1980-01-01", "F")
    with database.begin() as session:
        assert session.scalar(select(func.count(Neuritis.id))) == 3
        assert session.scalar(text("SELECT record FROM audit_scans WHERE scan = 4")) == 1
        assert new_record(session, "P", "x") > max(each["record"] for each in found)
    database.kw["bind"].dispose()
