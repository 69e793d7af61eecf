"""`backup`, `restore` and `verify`."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.options import Config, open_service, service_settings


def backup(
    folder: Annotated[
        Path, typer.Argument(help="Files that are there already are not copied again.")
    ],
    check: Annotated[bool, typer.Option("--check", help="Read those too, and mend them.")] = False,
    config: Config = None,
) -> None:
    """Back up the database and every file. The service may be running."""
    from worker.admin.backups import back_up

    done = back_up(*open_service(config), folder, check=check)
    print(f"Wrote {done.database}. Files: {done.files}, of which new: {done.copied}.")
    _list("Missing or damaged, and so left out", done.faulty)
    if done.faulty:
        raise typer.Exit(1)


def restore(
    backup: Annotated[Path, typer.Argument(help="The folder, or one of its database files.")],
    config: Config = None,
) -> None:
    """Restore a backup into an empty database, of either kind."""
    from worker.admin import backups

    done = backups.restore(service_settings(config), backup)
    print(f"Restored {done.database}. Files: {done.files}.")
    if done.adopted:
        print(
            f"Scans that came after it: {done.adopted}. See `octopacs audit scans --state failed`."
        )


def verify(config: Config = None) -> None:
    """Find files that are missing or damaged, or that the database does not know."""
    from worker.admin.inventory import take_inventory
    from worker.storage.spool import Spool

    settings, database = open_service(config)
    found = take_inventory(database, Spool(settings.data_dir))
    print(f"Files that are in order: {found.sound}.")
    _list("Missing", found.missing)
    _list("Damaged", found.damaged)
    _list("Not in the database", found.strays)
    if found.missing or found.damaged or found.strays:
        raise typer.Exit(1)


def _list(what: str, paths: list[str]) -> None:
    for path in paths:
        print(f"{what}: {path}")
