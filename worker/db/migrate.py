"""Bring a database to the schema of this release."""

from importlib.resources import files

from sqlalchemy import URL, Connection, func, inspect, select, text
from sqlalchemy.exc import DBAPIError

from ai.core.errors import UserError
from worker.db.engine import make_engine
from worker.db.failures import describe_failure

_LOCK = 0x6F63746F  # the advisory lock ID for migrations; the value is arbitrary
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING


def upgrade(url: URL) -> None:
    """Apply any pending Alembic migrations. Safe to call from several processes at once."""
    if url.get_backend_name() == "sqlite":
        _check_sqlite()
    # With foreign keys on, SQLite deletes the children of any table that a migration rebuilds.
    engine = make_engine(url, foreign_keys=False)
    try:
        with engine.begin() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
            if (current := _current_revision(connection)) != max(list_revisions()):
                _upgrade(connection, current)
    except DBAPIError as error:
        where = url.set(query={}).render_as_string(hide_password=True)
        raise UserError(describe_failure(error, f"The database {where}")) from None
    finally:
        engine.dispose()


def _check_sqlite() -> None:
    import sqlite3  # imported late: a Python may be built without it, and still use PostgreSQL

    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise UserError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and octopacs needs 3.35 or newer: "
            "install octopacs with a Python that has it."
        )


def list_revisions() -> set[str]:
    """Return the revisions' numbers, from their file names: Alembic is slow to load."""
    names = (each.name for each in files("migrations").joinpath("versions").iterdir())
    return {name[:4] for name in names if name[:4].isdigit()}


def _current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(connection: Connection, current: str | None) -> None:
    from alembic import command
    from alembic.config import Config

    if current and current not in list_revisions():
        raise UserError("The database was written by a newer octopacs: upgrade this installation.")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    command.upgrade(config, "head")
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite and connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise UserError("Cannot upgrade the database: it fails `PRAGMA foreign_key_check`.")
