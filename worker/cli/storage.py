"""`verify`."""

import typer

from worker.cli.options import Config, open_service


def verify(config: Config = None) -> None:
    """Find files that are missing or damaged, or that the database does not know."""
    from worker.storage.inventory import take_inventory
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
