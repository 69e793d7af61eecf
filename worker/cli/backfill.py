"""`backfill start`, `status`, `stop` and `resume`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from ai.core.errors import UserError
from worker.cli.options import Config, open_database, open_service
from worker.core.enums import RetrieveMethod
from worker.db.tables import MOST_NUMBER, Backfill
from worker.settings.peers import DicomDestination

app = typer.Typer(help="Fetch old scans from a PACS, behind the live ones.", no_args_is_help=True)

Number = Annotated[int, typer.Argument(min=1, max=MOST_NUMBER, help="As in `backfill status`.")]
Day = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d", "%Y%m%d"], metavar="YYYY-MM-DD", help="By Study Date."),
]


@app.command("start")
def start(
    pacs: Annotated[str, typer.Option("--from", help="The name of a destination.")],
    since: Day = None,
    until: Day = None,
    patients: Annotated[
        Path | None, typer.Option(help="A CSV file with a column patient_id.")
    ] = None,
    method: Annotated[
        RetrieveMethod,
        typer.Option(case_sensitive=False, help="For move, the PACS must know our address."),
    ] = RetrieveMethod.MOVE,
    config: Config = None,
) -> None:
    """Plan a back-fill. The service works it off, and takes it up again after a restart."""
    from worker.backfill import planning

    if not (since or patients):
        raise UserError("Give --since, or --patients, or both.")
    today = datetime.now().astimezone().date()
    first, last = since and since.date(), until and until.date()
    last = min(last or today, today) if first else last
    if not planning.FIRST_DAY <= (first or planning.FIRST_DAY) <= (last or today):
        raise UserError(
            f"The days must be in order, and lie between {planning.FIRST_DAY} and today."
        )
    settings, database = open_service(config)
    if not isinstance(settings.destination(pacs), DicomDestination):
        raise UserError(f"{pacs} is a DICOMweb destination: add one with its AE title and port.")
    listed = planning.read_patients(patients) if patients else None
    backfill = Backfill(pacs=pacs, method=method, since=first, until=last)
    with database.begin() as session:
        searches = planning.plan(session, backfill, listed)
    what = "Patients" if listed else "Days"
    print(
        f"Back-fill {backfill.id} is planned. {what}: {searches}. See `octopacs backfill status`."
    )


@app.command("status")
def status(config: Config = None) -> None:
    """How far each has come, and what holds it up."""
    from worker.backfill.progress import describe_all

    settings, database = open_service(config)
    with database.begin() as session:
        lines = list(describe_all(session, settings))
    print(*lines or ["There has been no back-fill."], sep="\n")


@app.command("stop")
def stop(number: Number, config: Config = None) -> None:
    """Fetch no more. What has come is still analysed."""
    from worker.backfill import planning

    with open_database(config).begin() as session:
        steps = planning.stop(session, number)
    print(f"Steps stopped: {steps}.")


@app.command("resume")
def resume(number: Number, config: Config = None) -> None:
    """Go on with one that was stopped, and try again what failed."""
    from worker.backfill import planning

    with open_database(config).begin() as session:
        steps = planning.resume(session, number)
    print(f"Steps to go: {steps}.")
