from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import make_url, text

from ai.errors import UserError
from tests.support.peers import free_port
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
