from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, make_url, text
from sqlalchemy.orm import sessionmaker

from ai.errors import UserError
from tests.support.peers import free_port
from worker.audit import queries
from worker.db.engine import make_engine
from worker.db.migrate import upgrade
from worker.db.tables import Table


def test_the_migrations_build_the_tables_that_the_code_expects(database):
    with database.begin() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Table.metadata) == []


def test_several_processes_may_upgrade_at_once(database_url):
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        assert list(pool.map(upgrade, [make_url(database_url)] * 3)) == [None] * 3


def test_a_database_from_a_newer_release_is_left_alone(database, service_settings):
    with database.begin() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UserError, match="newer octopacs"):
        upgrade(service_settings.database)


def test_a_database_that_is_down_is_one_sentence_without_the_password():
    with pytest.raises(UserError, match="cannot be used") as caught:
        upgrade(make_url(f"postgresql+psycopg://me:hunter2@127.0.0.1:{free_port()}/x"))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_a_database_of_an_earlier_revision_opens_whole(database_url, revision):
    config, engine = Config(), make_engine(make_url(database_url))
    config.set_main_option("script_location", "migrations:.")
    findings = {"outcome": "analyzed", "ms": {"score": 0.5}, "fluid_nl": {"IRF": 1.5}}
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
        (old := MetaData()).reflect(connection)
        for name, values in (("scans", {"patient_id": "P"}), ("results", {"findings": findings})):
            filler = {str: "x", int: 1, bool: True, datetime: datetime.now(UTC)}
            needed = (c for c in old.tables[name].c if not c.nullable and c.name not in values)
            row = {column.name: filler[column.type.python_type] for column in needed}
            connection.execute(old.tables[name].insert().values(row | values))
    upgrade(make_url(database_url))
    (result,) = queries.results(sessionmaker(engine, expire_on_commit=False), queries.Filters("P"))
    engine.dispose()
    assert (result["ms"]["score"], result["fluid_nl"]) == (0.5, {"IRF": 1.5})
    assert (result["change"], result["inter_eye"]) == (None, None)
