"""Options that several commands share, and helpers to load the settings and open the database."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ai.core.errors import UserError
from worker.audit.formats import Format
from worker.cli.lazy import paused_collector
from worker.core.logs import redact_uncaught_errors
from worker.core.row_ids import MAX_ID

if TYPE_CHECKING:
    from worker.db.engine import Database
    from worker.settings.model import Settings

CONFIG_VARIABLE = "OCTOPACS_CONFIG"

Config = Annotated[
    Path | None,
    typer.Option(envvar=CONFIG_VARIABLE, help="Settings file. Default: ./octopacs.toml."),
]
Patient = Annotated[str | None, typer.Option(help="Select the scans of this patient ID.")]
Issuer = Annotated[str | None, typer.Option(help="Issuer of Patient ID, if the ID has several.")]
RecordNumber = Annotated[
    int | None,
    typer.Option(min=1, max=MAX_ID, help="Patient record, if several people have the ID."),
]
Accession = Annotated[str | None, typer.Option(help="Select the scans of this accession number.")]
FormatOption = Annotated[
    Format,
    typer.Option("--format", case_sensitive=False, help="Output format. JSON has every field."),
]


def remember_config(config: Config = None) -> None:
    """Accept --config before the command's name too, by passing it on in the environment."""
    if config:
        os.environ[CONFIG_VARIABLE] = str(config)


@paused_collector()
def settings_from(config: Path | None) -> "Settings":
    """Load the settings, and hide the GPU from CUDA if `models.runtime` names the CPU."""
    from worker.settings.loading import load_settings

    settings = load_settings(config)
    if (runtime := settings.models.runtime) and runtime.device == "cpu":
        # This keeps training and the classifier's fit off the GPU too, in every child process.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return settings


def service_settings(config: Path | None) -> "Settings":
    """Load the settings for a command that may write to data_dir.

    New files are private to the user, and tracebacks and warnings omit values.
    """
    os.umask(0o077)
    redact_uncaught_errors()
    settings = settings_from(config)
    # The service could not read files that root creates in data_dir.
    if os.geteuid() == 0 and settings.data_dir.exists() and settings.data_dir.stat().st_uid:
        raise UserError(f"Run this as the user who owns {settings.data_dir}, not as root.")
    return settings


def open_service(config: Path | None) -> tuple["Settings", "Database"]:
    """Load the settings and open the database, for a command that may write to data_dir."""
    settings = service_settings(config)
    return settings, _connect(settings)


def open_database(config: Path | None) -> "Database":
    """Open the database for a command that writes no file, and which root may therefore run."""
    redact_uncaught_errors()
    return _connect(settings_from(config))


@paused_collector()
def _connect(settings: "Settings") -> "Database":
    """Migrate and open the database. The audit trail names the terminal's user for its events."""
    from worker.db.engine import connect
    from worker.db.migrate import upgrade
    from worker.trail.actions import cli_actor
    from worker.trail.writing import acting_as

    url = settings.database
    # Do not create a database: its empty output would look like "nothing was received".
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        raise UserError(
            f"There is no database at {url.database}: name the service's settings with --config."
        )
    upgrade(url)
    return acting_as(connect(url), cli_actor())
