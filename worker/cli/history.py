"""`optic-neuritis`: what no scan says of a patient."""

from datetime import datetime
from typing import Annotated

import typer

from ai.anatomy import Eye
from ai.errors import UserError
from worker.cli.options import Config, open_database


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
    from worker.history.stored import set_neuritis

    if onset.astimezone() > datetime.now().astimezone():
        raise UserError("The onset lies in the future.")
    with open_database(config).begin() as session:
        set_neuritis(session, patient.strip(), issuer, eye, onset.date(), happened=not undo)
    start = baseline_start(onset.date(), [onset.date()])
    baseline = f"The {eye.name.lower()} eye's baseline is its first visit from {start}."
    print("Removed." if undo else f"Recorded. {baseline}", "Reports that exist are not changed.")
