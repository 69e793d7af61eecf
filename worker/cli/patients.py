"""The `patient` commands, which correct whose a scan is and which eye it shows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from worker.cli.options import Config, Issuer, RecordNumber, open_service
from worker.core.enums import CorrectionKind
from worker.core.row_ids import MAX_ID

if TYPE_CHECKING:
    from worker.admin.correcting import CorrectionOutcome, Corrector

app = typer.Typer(
    help="Correct whose a scan is, or its eye. Each command first shows what it will change.",
    no_args_is_help=True,
)

_scans = partial(typer.Argument, min=1, max=MAX_ID, help="Scan numbers, from `audit scans`.")
Scans = Annotated[list[int], _scans(metavar="SCAN...")]
Reason = Annotated[str, typer.Option(help="Reason to record. It is not sent to any PACS.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]
To = Annotated[str | None, typer.Option("--to", "--into", help="The right patient's ID.")]
ToIssuer = Annotated[str | None, typer.Option(help="Its issuer, if that ID has several.")]
ToRecord = Annotated[int | None, typer.Option(help="Its record, if several people have that ID.")]


@app.command()
def merge(
    reason: Reason,
    patient: Annotated[str | None, typer.Option(help="The patient ID to give up.")] = None,
    issuer: Issuer = None,
    record: RecordNumber = None,
    to: To = None,
    to_issuer: ToIssuer = None,
    to_record: ToRecord = None,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Join two records of one person. Later scans under either ID join them too."""
    source = {"patient": patient, "issuer": issuer, "record": record}
    target = {"to": to, "to_issuer": to_issuer, "to_record": to_record}
    _correct(CorrectionKind.MERGE, reason, yes, config, **source, **target)


@app.command()
def split(
    reason: Reason,
    scans: Annotated[list[int] | None, _scans(metavar="[SCAN...]")] = None,
    patient: Annotated[str | None, typer.Option(help="A shared ID, in place of scans.")] = None,
    issuer: Issuer = None,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Make these scans another person under the same ID.

    With --patient instead, confirm that the records under that ID are different people.
    """
    _correct(CorrectionKind.SPLIT, reason, yes, config, scans=scans, patient=patient, issuer=issuer)


@app.command()
def move(
    scans: Scans,
    reason: Reason,
    to: To = None,
    to_issuer: ToIssuer = None,
    to_record: ToRecord = None,
    name: Annotated[
        str | None, typer.Option(help="Family^Given, to create a patient who has no scan yet.")
    ] = None,
    born: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The new patient's birth date.")
    ] = None,
    sex: Annotated[str | None, typer.Option(help="The new patient's sex: F, M or O.")] = None,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Move scans to another patient, whose name and ID their new reports then carry."""
    target = {"to": to, "to_issuer": to_issuer, "to_record": to_record}
    new = {"name": name, "born": born, "sex": sex and sex.upper()}
    _correct(CorrectionKind.MOVE, reason, yes, config, scans=scans, **target, **new)


@app.command("eye")
def change_eye(
    scans: Scans,
    eye: Annotated[Eye, typer.Option(case_sensitive=False, help="The eye that was scanned.")],
    reason: Reason,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Analyse scans again as this eye, whatever their headers say."""
    _correct(CorrectionKind.EYE, reason, yes, config, scans=scans, eye=eye)


@app.command()
def same_eye(scans: Scans, reason: Reason, yes: Yes = False, config: Config = None) -> None:
    """Compare a scan with the eye's other visits, although its vessels do not match theirs."""
    _correct(CorrectionKind.SAME_EYE, reason, yes, config, scans=scans)


@app.command()
def undo(
    correction: Annotated[
        int, typer.Argument(min=1, max=MAX_ID, help="Its number, from `audit corrections`.")
    ],
    reason: Reason,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Undo a merge, a split, a move or a correction of the eye, and replace the reports again."""
    if not reason.strip():
        raise UserError("Give a reason for the undo: --reason is empty.")
    _preview_and_run(lambda corrector: corrector.undo(correction, reason), yes, config)
    print(f"Correction {correction} is undone.")


def _correct(
    kind: CorrectionKind, reason: str, yes: bool, config: Path | None, **given: Any
) -> None:
    from worker.admin.refilings import CorrectionRequest
    from worker.cli.audit_options import read_options

    request = read_options(CorrectionRequest, {"kind": kind, "reason": reason, **given})
    number = _preview_and_run(lambda corrector: corrector.correct(request), yes, config)
    print(f"Made correction {number}. `octopacs patient undo {number}` takes it back.")


def _preview_and_run(
    act: Callable[["Corrector"], "CorrectionOutcome"], yes: bool, config: Path | None
) -> int | None:
    from worker.admin.correcting import Corrector
    from worker.storage.spool import Spool

    settings, database = open_service(config)
    corrector = partial(Corrector, database, Spool(settings.data_dir))
    if not yes:
        print(*act(corrector(preview=True)).sentences(), sep="\n")
        typer.confirm("Make this change?", abort=True)
    done = act(corrector(preview=False))
    if yes:
        print(*done.sentences(), sep="\n")
    if done.taken_back:
        print("A rejection note or PDF notice is queued. If the PACS shows these, delete them:")
    for each in done.taken_back:
        print(f"  {each.destination}: {each.kind} {each.sop_instance_uid}")
    return done.correction
