"""The `backup`, `restore` and `verify` commands."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.options import Config, open_service, service_settings


def backup(
    folder: Annotated[Path, typer.Argument(help="Backup folder. Only new files are copied to it.")],
    check: Annotated[
        bool, typer.Option("--check", help="Verify every file and copy, and replace bad copies.")
    ] = False,
    config: Config = None,
) -> None:
    """Back up the database and every scan and result file. The service may be running.

    Exits with 1 if it finds a file missing or damaged. That is left out, unless it has a copy.
    """
    from worker.admin.backups import back_up

    done = back_up(*open_service(config), folder, check=check)
    print(f"Wrote {done.database}. Files: {done.files}, of which new: {done.copied}.")
    _print_paths("Missing or damaged in data_dir", done.faulty)
    if done.faulty:
        raise typer.Exit(1)


def restore(
    backup: Annotated[Path, typer.Argument(help="Backup folder, or a database file in it.")],
    config: Config = None,
) -> None:
    """Restore a backup into an empty SQLite or PostgreSQL database. Stop the service first.

    Given a folder, it restores the latest backup there.
    """
    from worker.admin import backups

    done = backups.restore(service_settings(config), backup)
    print(f"Restored {done.database}. Files: {done.files}.")
    if done.adopted:
        print(f"Scans since the backup: {done.adopted}. See `octopacs audit scans --state failed`.")


def verify(config: Config = None) -> None:
    """List files in data_dir that are missing, damaged or not in the database.

    Exits with 1 if there are any. The service may be running.
    """
    from worker.admin.inventory import take_inventory
    from worker.storage.spool import Spool

    settings, database = open_service(config)
    found = take_inventory(database, Spool(settings.data_dir))
    print(f"Files that are in order: {found.sound}.")
    _print_paths("Missing", found.missing)
    _print_paths("Damaged", found.damaged)
    _print_paths("Not in the database", found.strays)
    if found.missing or found.damaged or found.strays:
        raise typer.Exit(1)


def _print_paths(label: str, paths: list[str]) -> None:
    for path in paths:
        print(f"{label}: {path}")
