"""Options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ai.errors import UserError

if TYPE_CHECKING:
    from worker.db.engine import Database
    from worker.settings import Settings

CONFIG_VARIABLE = "OCTOPACS_CONFIG"

Config = Annotated[
    Path | None,
    typer.Option(envvar=CONFIG_VARIABLE, help="The settings file; by default ./octopacs.toml."),
]


def remember_config(config: Config = None) -> None:
    """Let --config stand before the command as well as after it."""
    if config:
        os.environ[CONFIG_VARIABLE] = str(config)


def settings_from(config: Path | None) -> "Settings":
    from worker.settings import load_settings

    return load_settings(config)


def open_database(config: Path | None) -> "Database":
    from worker.db.engine import connect
    from worker.db.migrate import upgrade

    url = settings_from(config).database
    # An empty answer from a database made just now would look like "nothing was received".
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        raise UserError(
            f"There is no database at {url.database}: name the service's settings with --config."
        )
    upgrade(url)
    return connect(url)
