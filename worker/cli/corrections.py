"""Commands that correct stored data: retry, resend, reprocess, withdraw, cancel, erase and
optic-neuritis.
"""

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from worker.audit.formats import printable
from worker.cli.options import (
    Accession,
    Config,
    Issuer,
    Patient,
    RecordNumber,
    open_database,
    open_service,
)
from worker.core.row_ids import MAX_ID

if TYPE_CHECKING:
    from worker.admin.selection import Selection

_scans = partial(typer.Argument, min=1, max=MAX_ID, help="Scan numbers, from `audit scans`.")
Numbers = Annotated[list[int] | None, _scans(metavar="[SCAN...]")]
Everything = Annotated[bool, typer.Option("--all", help="Select every scan.")]
PatientId = Annotated[str | None, typer.Option(help="The patient's ID.")]
_RECALL = "The service fetches such a study from the PACS, and then analyses the scan again."


def retry(
    scans: Numbers = None,
    patient: Patient = None,
    issuer: Issuer = None,
    record: RecordNumber = None,
    accession: Accession = None,
    config: Config = None,
) -> None:
    """Retry undelivered objects, and scans that ran out of analysis attempts, at once.

    With no scan, patient or accession number given, it retries all of them.
    """
    from worker.admin import retrying

    selection = _select(scans, patient, issuer, record, accession, everything=True)
    done = retrying.retry(*open_service(config), selection)
    print(f"Queued again: {done.scans} to analyse, {done.objects} to deliver.")


def resend(
    scans: Numbers = None,
    patient: Patient = None,
    issuer: Issuer = None,
    record: RecordNumber = None,
    accession: Accession = None,
    everything: Everything = False,
    to: Annotated[
        str | None, typer.Option(help="Destination to send to. Default: each scan's route.")
    ] = None,
    config: Config = None,
) -> None:
    """Send scans and their current results again, with the same UIDs, at low priority."""
    from worker.admin import resending

    selection = _select(scans, patient, issuer, record, accession, everything=everything)
    done = resending.resend(*open_service(config), selection, to)
    print(f"Queued to deliver: {done.objects}.")
    if done.deleted:
        print(f"Scans whose files retention has deleted: {done.deleted}. Reprocess them.")


def reprocess(
    scans: Numbers = None,
    patient: Patient = None,
    issuer: Issuer = None,
    record: RecordNumber = None,
    accession: Accession = None,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Select results not made by the configured models.")
    ] = False,
    config: Config = None,
) -> None:
    """Analyse scans again, at low priority. The old results are superseded, but kept."""
    from worker.admin import reprocessing

    selection = _select(
        scans, patient, issuer, record, accession, everything=outdated, all_flag="--outdated"
    )
    done = reprocessing.reprocess(*open_service(config), selection, outdated=outdated)
    print(f"Queued to analyse: {done.scans}.")
    if done.signed:
        print(f"Signed scans that keep their results: {done.signed}. Name one to analyse it again.")
    if done.deleted:
        print(f"Scans whose files retention has deleted: {done.deleted}. {_RECALL}")


def withdraw(
    scans: Annotated[list[int], _scans(metavar="SCAN...")],
    reason: Annotated[str, typer.Option(help="Reason to record. It is not sent to any PACS.")],
    config: Config = None,
) -> None:
    """Withdraw scans' results, and send a rejection note to each PACS that may hold them.

    Reports of other scans that show these results are withdrawn too, and made again if possible.
    """
    from worker.admin import withdrawing
    from worker.storage.spool import Spool

    if not reason.strip():
        raise UserError("Give a reason for the withdrawal: --reason is empty.")
    settings, database = open_service(config)
    _select(scans, everything=False).check(database)
    for number in dict.fromkeys(scans):
        done = withdrawing.withdraw(database, Spool(settings.data_dir), number, printable(reason))
        print(f"Scan {number} is withdrawn.")
        for other in set(done.redone) - set(scans):
            print(f"Scan {other} is analysed again, since its report showed scan {number}.")
        for other in set(done.left) - set(scans):
            print(
                f"The report of scan {other} is taken back too, and its files are deleted.", _RECALL
            )
        if any(done.taken_back.values()):
            print("A rejection note or PDF notice is queued. If the PACS shows these, delete them:")
        for each, is_cited in done.taken_back.items():
            lost = "" if is_cited else " (its file is lost, so no note cites it: delete it there)"
            print(f"  {each.destination}: {each.kind} {each.sop_instance_uid}{lost}")


def cancel(
    to: Annotated[str, typer.Option(help="Destination name, even one removed from the settings.")],
    scans: Numbers = None,
    patient: Patient = None,
    issuer: Issuer = None,
    record: RecordNumber = None,
    accession: Accession = None,
    everything: Everything = False,
    config: Config = None,
) -> None:
    """Cancel the undelivered objects for a destination. They are kept, and `resend` undoes this."""
    from worker.admin import retrying

    selection = _select(scans, patient, issuer, record, accession, everything=everything)
    print(f"Deliveries canceled: {retrying.cancel(open_service(config)[1], selection, to)}.")


def erase(
    patient: PatientId = None,
    issuer: Issuer = None,
    record: RecordNumber = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    config: Config = None,
) -> None:
    """Permanently delete a patient's scans, results and identifiers from octopacs.

    The audit trail stays intact. Copies in a PACS or a backup are not deleted.
    """
    from worker.admin import erasing
    from worker.patients.lookup import PatientQuery
    from worker.storage.spool import Spool

    settings, database = open_service(config)
    found = erasing.preview(database, who := PatientQuery(patient, issuer, record))
    print(f"Patient {found.patient}.")
    print(f"Scans: {found.scans}. Of these, no PACS is known to hold: {found.only_here}.")
    if not yes:
        typer.confirm("Erase them, with their results? It cannot be undone.", abort=True)
    done = erasing.erase(database, Spool(settings.data_dir), who)
    print(
        f"Erased: scans {', '.join(map(str, done.scans))}. Each PACS and backup keeps its copies."
    )
    if done.files_wait:
        print("The listener deletes their source files at its next sweep.")


def _select(
    scans: list[int] | None,
    patient: str | None = None,
    issuer: str | None = None,
    record: int | None = None,
    accession: str | None = None,
    *,
    everything: bool,
    all_flag: str = "--all",
) -> "Selection":
    """Build the selection. An empty one means every scan, so it needs `everything`."""
    from worker.admin.selection import Selection
    from worker.patients.lookup import PatientQuery

    selection = Selection(scans or (), PatientQuery(patient, issuer, record), accession)
    if not selection and not everything:
        raise UserError(f"Name the scans: by number, --patient, --accession or {all_flag}.")
    return selection


def optic_neuritis(
    eye: Annotated[Eye, typer.Option(case_sensitive=False, help="The affected eye.")],
    onset: Annotated[
        datetime, typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Day of onset.")
    ],
    patient: PatientId = None,
    issuer: Issuer = None,
    record: RecordNumber = None,
    undo: Annotated[bool, typer.Option("--undo", help="Remove the recorded episode.")] = False,
    config: Config = None,
) -> None:
    """Record an episode of optic neuritis, so the eye's later reports use a new GCIPL baseline."""
    from ai.comparison.follow_up import baseline_start
    from worker.patients.lookup import PatientQuery
    from worker.patients.stored_history import set_neuritis

    if onset.astimezone() > datetime.now().astimezone():
        raise UserError("The onset lies in the future: check --onset.")
    with open_database(config).begin() as session:
        found = PatientQuery(patient, issuer, record).find(session)
        set_neuritis(session, found, eye, onset.date(), happened=not undo)
    start = baseline_start(onset.date(), [onset.date()])
    baseline = f"The {eye.name.lower()} eye's baseline is its first visit from {start}."
    print("Removed." if undo else f"Recorded. {baseline}", "Existing reports are not changed.")
