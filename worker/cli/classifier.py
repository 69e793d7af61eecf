"""`ms fit` and `ms evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from ai.errors import UserError
from worker.cli.options import Config, settings_from

if TYPE_CHECKING:
    from ai.fshape.cohort import Cohort
    from ai.models.cards import CrossValidation

app = typer.Typer(help="The F-shape classifier.", no_args_is_help=True)

Table = Annotated[
    Path, typer.Argument(metavar="COHORT.csv", help="Columns: path, subject, label (ms, healthy).")
]
Symmetric = Annotated[
    bool,
    typer.Option("--symmetric", help="Average top and bottom, if the scans may be upside down."),
]


@app.command()
def fit(
    table: Table,
    out: Annotated[Path, typer.Option(help="The new model folder.")] = Path("ms-model"),
    symmetric: Symmetric = False,
    credit: Annotated[str, typer.Option(help="The data's source and terms, for the card.")] = "",
    config: Config = None,
) -> None:
    """Fit a classifier, and cross-validate it for its card."""
    from ai.models.cards import CARD
    from ai.models.classifier_folder import save_classifier

    if (out / CARD).exists():
        raise UserError(f"{out} holds a model already: choose a new folder.")
    segmenter = settings_from(config).models.segmenter
    with Progress() as progress:
        cohort, accuracy = _cross_validated(table, segmenter, progress, symmetric=symmetric)
        task = progress.add_task("Fitting on everyone", total=None)
        card = save_classifier(out, cohort.fit(), cohort, accuracy, segmenter, credit)
        progress.update(task, total=1, completed=1)
    print(card.accuracy.text(), f"The model is in {out}.", sep="\n")


@app.command()
def evaluate(table: Table, symmetric: Symmetric = False, config: Config = None) -> None:
    """Cross-validate the method on a cohort, split by person."""
    segmenter = settings_from(config).models.segmenter
    with Progress() as progress:
        _, accuracy = _cross_validated(table, segmenter, progress, symmetric=symmetric)
    print(accuracy.text())


def _cross_validated(
    table: Path, segmenter: Path, progress: Progress, *, symmetric: bool
) -> tuple["Cohort", "CrossValidation"]:
    from ai.fshape.cohort import check_groups
    from ai.fshape.cross_validation import FOLDS
    from ai.models.segmenter_folder import load_segmenter
    from worker.cohort.measuring import measure_cohort
    from worker.cohort.table import read_table

    entries = read_table(table)
    check_groups([(entry.subject, entry.has_ms) for entry in entries])
    cohort = measure_cohort(
        progress.track(entries, description="Measuring"),
        load_segmenter(segmenter)[0],
        lambda name, reason: print(f"Excluded {name}: {reason}"),
        symmetric=symmetric,
    )
    region = cohort.region
    print(f"{len(cohort.eyes)} eyes cover {region.width_mm:g} x {region.height_mm:g} mm.")
    task = progress.add_task("Cross-validating", total=FOLDS)
    return cohort, cohort.cross_validate(lambda: progress.advance(task))
