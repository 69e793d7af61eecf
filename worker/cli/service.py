"""The `demo`, `init`, `doctor`, `serve` and `status` commands."""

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
        typer.Argument(metavar="[FILE...]", help="DICOM scans to send. Default: a synthetic eye."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Parent of each run's folder.")] = Path("octopacs-demo"),
) -> None:
    """Try octopacs: send scans through a temporary service to a built-in PACS, all on loopback."""
    from worker.demo.run import run_demo

    if not run_demo(scans or [], out):
        raise typer.Exit(1)


def init(
    path: Annotated[Path | None, typer.Argument(help="File to write, as with --config.")] = None,
    config: Config = None,
) -> None:
    """Write a commented example settings file. An existing file is never overwritten."""
    from worker.settings.loading import DEFAULT_FILE

    path = path or config or DEFAULT_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(0o600, exist_ok=False)  # private, since a password may be added to it
    except FileExistsError:
        raise UserError(f"{path} exists already, and was left as it is.") from None
    path.write_bytes(files("worker").joinpath("octopacs.example.toml").read_bytes())
    print(f"Wrote {path}. Add your device and your PACS, then run: octopacs doctor --config {path}")


def doctor(config: Config = None) -> None:
    """Check the settings, disk, database, broker, models, GPU, certificates, ports and peers.

    Exits with 1 if a check fails.
    """
    from worker.health.doctor import run_checks

    healthy = True
    for check in run_checks(service_settings(config)):
        print(f"{'ok  ' if check.passed else 'FAIL'}  {check.name}: {check.detail}", flush=True)
        healthy &= check.passed
    if not healthy:
        raise typer.Exit(1)


def serve(
    role: Annotated[Role | None, typer.Option(help="Run only this role. Default: all.")] = None,
    config: Config = None,
) -> None:
    """Run the service: receive, analyse and deliver scans until stopped."""
    from worker.service import serve as service

    service.serve(service_settings(config), role)


def status(
    role: Annotated[
        Role | None, typer.Option(help="Only check whether this role is alive on this machine.")
    ] = None,
    config: Config = None,
) -> None:
    """Show the scan counts, the running roles and any alarms.

    Exits with 1 if there is an alarm or, with --role, if that role is not alive.
    """
    from worker.health import heartbeats

    settings, database = open_service(config)
    with database.begin() as session:
        alive = heartbeats.count_alive(session, here=role is not None)
    if role:
        print(f"The {role} is {'alive' if alive[role] else 'not running, or is frozen'}.")
        raise typer.Exit(not alive[role])
    from worker.audit.ledger_counts import quick_ledger
    from worker.health.alarms import broker_alarms, find_alarms

    with database.begin() as session:
        found = list(find_alarms(session, settings, ledger := quick_ledger(session)))
    found += broker_alarms(settings)
    print("Scans:", ", ".join(f"{count} {name}" for name, count in asdict(ledger).items()))
    print("Roles:", ", ".join(f"{alive[each]} {each}" for each in Role))
    print(*[f"ALARM {each.name}: {each.text}" for each in found] or ["No alarm."], sep="\n")
    raise typer.Exit(bool(found))
