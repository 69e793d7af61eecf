"""The `backfill` commands: `start`, `status`, `stop` and `resume`."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ai.core.errors import UserError
from worker.cli.options import Config, open_database, open_service
from worker.core.enums import RetrieveMethod
from worker.core.row_ids import MAX_ID

app = typer.Typer(help="Fetch old scans from a PACS, at low priority.", no_args_is_help=True)

Number = Annotated[
    int, typer.Argument(min=1, max=MAX_ID, help="Back-fill number, from `backfill status`.")
]
_day = partial(typer.Option, formats=["%Y-%m-%d", "%Y%m%d"], metavar="YYYY-MM-DD")


@app.command("start")
def start(
    pacs: Annotated[str, typer.Option("--from", help="PACS to fetch from, by destination name.")],
    since: Annotated[datetime | None, _day(help="First Study Date to fetch.")] = None,
    until: Annotated[datetime | None, _day(help="Last Study Date to fetch.")] = None,
    patients: Annotated[
        Path | None, typer.Option(help="CSV file of patients to fetch, in a patient_id column.")
    ] = None,
    method: Annotated[
        RetrieveMethod, typer.Option(case_sensitive=False, help="Retrieve by C-MOVE or by C-GET.")
    ] = RetrieveMethod.MOVE,
    config: Config = None,
) -> None:
    """Start fetching old scans from a PACS, by range of dates, list of patients, or both.

    The running service does the work, and continues after a restart.

    For C-MOVE, the PACS must know the listener's AE title and address.
    """
    from worker.backfill import planning
    from worker.db.tables import Backfill
    from worker.settings.peers import DicomDestination

    if not (since or patients):
        raise UserError("Give --since, or --patients, or both.")
    today = datetime.now().astimezone().date()
    first, last = since and since.date(), until and until.date()
    last = min(last or today, today) if first else last
    if not planning.FIRST_DAY <= (first or planning.FIRST_DAY) <= (last or today):
        raise UserError(f"--since and --until must be in order, {planning.FIRST_DAY} to today.")
    settings, database = open_service(config)
    if not isinstance(settings.destination(pacs), DicomDestination):
        raise UserError(
            f"Cannot fetch from {pacs}: add it as a destination with an AE title and port."
        )
    listed = planning.read_patients(patients) if patients else None
    backfill = Backfill(pacs=pacs, method=method, since=first, until=last)
    with database.begin() as session:
        searches = planning.plan(session, backfill, listed)
    unit = "Patients" if listed else "Days"
    print(
        f"Back-fill {backfill.id} is planned. {unit}: {searches}. See `octopacs backfill status`."
    )


@app.command("status")
def status(config: Config = None) -> None:
    """Show the progress of each back-fill, and what is blocking it."""
    from worker.backfill.progress import describe_backfills

    settings, database = open_service(config)
    with database.begin() as session:
        lines = list(describe_backfills(session, settings))
    print(*lines or ["There has been no back-fill."], sep="\n")


@app.command("stop")
def stop(number: Number, config: Config = None) -> None:
    """Stop a back-fill. Scans that were already fetched are still analysed."""
    from worker.backfill import planning

    with open_database(config).begin() as session:
        steps = planning.stop(session, number)
    print(f"Steps stopped: {steps}.")


@app.command("resume")
def resume(number: Number, config: Config = None) -> None:
    """Resume a stopped back-fill, and retry its failed steps."""
    from worker.backfill import planning

    with open_database(config).begin() as session:
        steps = planning.resume(session, number)
    print(f"Steps to go: {steps}.")
