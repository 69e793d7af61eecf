"""`demo`, `init`, `doctor`, `serve` and `status`."""

from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from ai.core.errors import UserError
from worker.cli.options import Config, open_service, service_settings
from worker.core.enums import Role


def demo(
    scans: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="DICOM scans; by default a synthetic eye."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Each run gets a folder here.")] = Path("octopacs-demo"),
) -> None:
    """Run the whole loop on loopback, with a built-in PACS."""
    from worker.demo.run import run_demo

    if not run_demo(scans or [], out):
        raise typer.Exit(1)


def init(
    path: Annotated[Path | None, typer.Argument(help="The same as --config.")] = None,
    config: Config = None,
) -> None:
    """Write a commented settings file."""
    from worker.settings.loading import DEFAULT_FILE

    path = path or config or DEFAULT_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(0o600, exist_ok=False)  # it may come to hold a password
    except FileExistsError:
        raise UserError(f"{path} exists already, and was left as it is.") from None
    path.write_bytes(files("worker").joinpath("octopacs.example.toml").read_bytes())
    print(f"Wrote {path}. Add your device and your PACS, then run: octopacs doctor --config {path}")


def doctor(config: Config = None) -> None:
    """Check the settings, disk, database, broker, models, GPU, certificates and each peer."""
    from worker.health.doctor import run_checks

    healthy = True
    for check in run_checks(service_settings(config)):
        print(f"{'ok  ' if check.passed else 'FAIL'}  {check.name}: {check.detail}", flush=True)
        healthy &= check.passed
    if not healthy:
        raise typer.Exit(1)


def serve(
    role: Annotated[Role | None, typer.Option(help="Run only this role.")] = None,
    config: Config = None,
) -> None:
    """Receive, analyse and deliver scans until stopped."""
    from worker.service import serve as service

    service.serve(service_settings(config), role)


def status(
    role: Annotated[
        Role | None, typer.Option(help="Only say whether this role is alive on this machine.")
    ] = None,
    config: Config = None,
) -> None:
    """Count what was received, and list the alarms. It exits with 1 if there is one."""
    from worker.health import heartbeats

    settings, database = open_service(config)
    with database.begin() as session:
        alive = heartbeats.alive(session, here=role is not None)
    if role:
        print(f"The {role} is {'alive' if alive[role] else 'not running, or is frozen'}.")
        raise typer.Exit(not alive[role])
    from worker.audit.ledger_counts import count_ledger
    from worker.health.alarms import alarms

    ledger = count_ledger(database)
    with database.begin() as session:
        found = list(alarms(session, settings, ledger))
    print("Scans:", ", ".join(f"{count} {name}" for name, count in asdict(ledger).items()))
    print("Roles:", ", ".join(f"{alive[each]} {each}" for each in Role))
    print(*[f"ALARM {each.name}: {each.text}" for each in found] or ["No alarm."], sep="\n")
    raise typer.Exit(bool(found))
