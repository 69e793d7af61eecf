"""Options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ai.core.errors import UserError
from worker.core.logs import hide_stray_values

if TYPE_CHECKING:
    from worker.db.engine import Database
    from worker.settings.model import Settings

CONFIG_VARIABLE = "OCTOPACS_CONFIG"

Config = Annotated[
    Path | None,
    typer.Option(envvar=CONFIG_VARIABLE, help="The settings file; by default ./octopacs.toml."),
]
Patient = Annotated[str | None, typer.Option(help="Only this patient ID.")]
Accession = Annotated[str | None, typer.Option(help="Only this accession number.")]


def remember_config(config: Config = None) -> None:
    """Let --config stand before the command as well as after it."""
    if config:
        os.environ[CONFIG_VARIABLE] = str(config)


def settings_from(config: Path | None) -> "Settings":
    from worker.settings.loading import load_settings

    settings = load_settings(config)
    if (runtime := settings.models.runtime) and runtime.device == "cpu":
        # This keeps training and the classifier's fit off the GPU too, in every child process.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return settings


def service_settings(config: Path | None) -> "Settings":
    """For a command that handles the service's data."""
    os.umask(0o077)
    hide_stray_values()
    settings = settings_from(config)
    # What root wrote there, the service could not read.
    if os.geteuid() == 0 and settings.data_dir.exists() and settings.data_dir.stat().st_uid:
        raise UserError(f"Run this as the user who owns {settings.data_dir}, not as root.")
    return settings


def open_service(config: Path | None) -> tuple["Settings", "Database"]:
    settings = service_settings(config)
    return settings, _opened(settings)


def open_database(config: Path | None) -> "Database":
    """For a command that writes no file."""
    hide_stray_values()
    return _opened(settings_from(config))


def _opened(settings: "Settings") -> "Database":
    from worker.db.engine import connect
    from worker.db.migrate import upgrade
    from worker.trail.actions import at_the_terminal
    from worker.trail.writing import acting_as

    url = settings.database
    # An empty answer from a database made just now would look like "nothing was received".
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        raise UserError(
            f"There is no database at {url.database}: name the service's settings with --config."
        )
    upgrade(url)
    return acting_as(connect(url), at_the_terminal())
