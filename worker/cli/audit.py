"""`audit scans`, `results`, `comparisons` and `refusals`."""

from typing import Annotated

import typer

from worker.audit import formats
from worker.audit.formats import Format
from worker.cli.options import Accession, Config, Patient, open_database
from worker.db.states import ScanState

app = typer.Typer(help="Ask the database what happened.", no_args_is_help=True)

Form = Annotated[Format, typer.Option("--format", help="JSON holds every field.")]
State = Annotated[ScanState | None, typer.Option(help="Only scans in this state.")]


@app.command()
def scans(
    form: Form = Format.TABLE,
    patient: Patient = None,
    accession: Accession = None,
    state: State = None,
    config: Config = None,
) -> None:
    """Every object received: from whom, what became of it, and what each PACS answered."""
    from worker.audit import queries

    found = queries.scans(open_database(config), queries.Filters(patient, accession, state))
    formats.write(found, formats.SCAN_COLUMNS, form)


@app.command()
def results(
    form: Form = Format.TABLE,
    patient: Patient = None,
    accession: Accession = None,
    state: State = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Only those that were replaced or withdrawn.")
    ] = False,
    config: Config = None,
) -> None:
    """The measurements of each scan, and the models that made them."""
    from worker.audit import queries

    filters = queries.Filters(patient, accession, state)
    found = queries.results(open_database(config), filters, superseded=superseded)
    formats.write(found, formats.RESULT_COLUMNS, form)


@app.command()
def comparisons(
    form: Form = Format.TABLE,
    patient: Patient = None,
    accession: Accession = None,
    config: Config = None,
) -> None:
    """Each comparison of a visit's two eyes, and whether a later scan has superseded it."""
    from worker.audit import queries

    found = queries.comparisons(open_database(config), queries.Filters(patient, accession))
    formats.write(found, formats.COMPARISON_COLUMNS, form)


@app.command()
def refusals(form: Form = Format.TABLE, config: Config = None) -> None:
    """Each caller and each object that was turned away, and why."""
    from worker.audit import queries

    formats.write(queries.refusals(open_database(config)), formats.REFUSAL_COLUMNS, form)
