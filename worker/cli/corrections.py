"""`retry`, `resend`, `reprocess`, `withdraw`, `cancel` and `erase`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from worker.audit.formats import printable
from worker.cli.options import Accession, Config, Patient, open_database, open_service
from worker.db.tables import MOST_NUMBER

if TYPE_CHECKING:
    from worker.admin.selection import Selection

Numbers = Annotated[
    list[int] | None,
    typer.Argument(metavar="[SCAN...]", min=1, max=MOST_NUMBER, help="As in `audit scans`."),
]
Everything = Annotated[bool, typer.Option("--all", help="Every scan.")]


def retry(
    scans: Numbers = None,
    patient: Patient = None,
    accession: Accession = None,
    config: Config = None,
) -> None:
    """Try again now: undelivered objects, and scans that ran out of attempts. By default, all."""
    from worker.admin import retrying

    chosen = _selection(scans, patient, accession, everything=True)
    done = retrying.retry(open_service(config)[1], chosen)
    print(f"Queued again: {done.scans} to analyse, {done.objects} to deliver.")


def resend(
    scans: Numbers = None,
    patient: Patient = None,
    accession: Accession = None,
    everything: Everything = False,
    to: Annotated[
        str | None, typer.Option(help="This destination; by default, its route's.")
    ] = None,
    config: Config = None,
) -> None:
    """Send scans and their current results again, with the same UIDs."""
    from worker.admin import resending

    chosen = _selection(scans, patient, accession, everything=everything)
    done = resending.resend(*open_service(config), chosen, to)
    print(f"Queued to deliver: {done.objects}.")
    _say_deleted(done.deleted)


def reprocess(
    scans: Numbers = None,
    patient: Patient = None,
    accession: Accession = None,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Those made by other models than in the settings.")
    ] = False,
    config: Config = None,
) -> None:
    """Analyse scans again, behind live ones. The old results are superseded, and kept."""
    from worker.admin import reprocessing

    chosen = _selection(scans, patient, accession, everything=outdated, every="--outdated")
    done = reprocessing.reprocess(*open_service(config), chosen, outdated=outdated)
    print(f"Queued to analyse: {done.scans}.")
    _say_deleted(done.deleted)


def withdraw(
    scans: Annotated[
        list[int],
        typer.Argument(metavar="SCAN...", min=1, max=MOST_NUMBER, help="As in `audit scans`."),
    ],
    reason: Annotated[str, typer.Option(help="For the audit. It is not sent.")],
    config: Config = None,
) -> None:
    """Take results back, with a rejection note to each PACS that may hold them."""
    from worker.admin import withdrawing
    from worker.storage.spool import Spool

    if not reason.strip():
        raise UserError("Give a reason.")
    settings, database = open_service(config)
    _selection(scans, None, None, everything=False).check(database)
    for number in dict.fromkeys(scans):
        done = withdrawing.withdraw(database, Spool(settings.data_dir), number, printable(reason))
        print(f"Scan {number} is withdrawn.")
        for other in set(done.redone) - set(scans):
            print(f"Scan {other} is analysed again, since its report showed scan {number}.")
        for other in set(done.left) - set(scans):
            print(
                f"The report of scan {other} is taken back too. For a new one, send us its study "
                "again, since retention has deleted files of it, and reprocess it."
            )
        if any(done.taken_back.values()):
            print("A rejection note is queued. If the PACS ignores it, delete these there:")
        for each, is_cited in done.taken_back.items():
            lost = "" if is_cited else " (its file is lost, so no note cites it: delete it there)"
            print(f"  {each.destination}: {each.kind} {each.sop_instance_uid}{lost}")


def cancel(
    to: Annotated[str, typer.Option(help="The destination, even if the settings have lost it.")],
    scans: Numbers = None,
    patient: Patient = None,
    accession: Accession = None,
    everything: Everything = False,
    config: Config = None,
) -> None:
    """Stop trying to deliver to a destination. The objects are kept, and `resend` undoes it."""
    from worker.admin import retrying

    chosen = _selection(scans, patient, accession, everything=everything)
    print(f"Canceled: {retrying.cancel(open_service(config)[1], chosen, to)}.")


def erase(
    patient: Annotated[str, typer.Option(help="The patient's ID.")],
    issuer: Annotated[str | None, typer.Option(help="Of the ID, if it has several.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: Config = None,
) -> None:
    """Delete a patient's scans, results and names here, for good. The trail stays whole."""
    from worker.admin import erasing
    from worker.storage.spool import Spool

    settings, database = open_service(config)
    found = erasing.preview(database, patient.strip(), issuer)
    print(f"Scans: {found.scans}. Of these, no PACS is known to hold: {found.only_here}.")
    if not yes:
        typer.confirm("Erase them, with their results? It cannot be undone.", abort=True)
    done = erasing.erase(database, Spool(settings.data_dir), patient.strip(), issuer)
    print(
        f"Erased: scans {', '.join(map(str, done.scans))}. Each PACS and backup keeps its copies."
    )
    if done.files_wait:
        print("The listener deletes their source files at its next sweep.")


def _selection(
    scans: list[int] | None,
    patient: str | None,
    accession: str | None,
    *,
    everything: bool,
    every: str = "--all",
) -> "Selection":
    from worker.admin.selection import Selection

    if not (chosen := Selection(scans or (), patient, accession)) and not everything:
        raise UserError(f"Name the scans: by number, with --patient or --accession, or {every}.")
    return chosen


def _say_deleted(count: int) -> None:
    if count:
        print(
            f"Scans whose files retention has deleted: {count}. Send their studies to us "
            "again, then reprocess them."
        )


def optic_neuritis(
    patient: Annotated[str, typer.Option(help="The patient's ID.")],
    eye: Annotated[Eye, typer.Option(case_sensitive=False)],
    onset: Annotated[datetime, typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD")],
    issuer: Annotated[str | None, typer.Option(help="Of the ID, if it has several.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Remove this episode.")] = False,
    config: Config = None,
) -> None:
    """Record an episode, so that this eye's later reports start a new GCIPL baseline."""
    from ai.comparison.follow_up import baseline_start
    from worker.results.stored_history import set_neuritis

    if onset.astimezone() > datetime.now().astimezone():
        raise UserError("The onset lies in the future.")
    with open_database(config).begin() as session:
        set_neuritis(session, patient.strip(), issuer, eye, onset.date(), happened=not undo)
    start = baseline_start(onset.date(), [onset.date()])
    baseline = f"The {eye.name.lower()} eye's baseline is its first visit from {start}."
    print("Removed." if undo else f"Recorded. {baseline}", "Reports that exist are not changed.")
