"""`demo`, `init`, `doctor`, `serve` and `retry`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from ai.errors import UserError
from worker.cli.options import Config, open_database, settings_from
from worker.service.names import Role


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
    from worker.settings import DEFAULT_FILE

    path = path or config or DEFAULT_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(0o600, exist_ok=False)  # it may come to hold a password
    except FileExistsError:
        raise UserError(f"{path} exists already, and was left as it is.") from None
    path.write_bytes(files("worker").joinpath("octopacs.example.toml").read_bytes())
    print(f"Wrote {path}. Add your device and your PACS, then run: octopacs doctor --config {path}")


def doctor(config: Config = None) -> None:
    """Check the settings, disk, database, broker, models and each PACS."""
    from worker.doctor import run_checks

    healthy = True
    for check in run_checks(settings_from(config)):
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

    service.serve(settings_from(config), role)


def retry(config: Config = None) -> None:
    """Try again now: every undelivered object, and every scan that ran out of attempts."""
    from worker.delivery.outbox import retry_undelivered
    from worker.jobs.claims import retry_failed

    with open_database(config).begin() as session:
        scans, objects = retry_failed(session), retry_undelivered(session)
    print(f"Queued again: {scans} to analyse, {objects} to deliver.")
