"""The `ms` commands, `fit` and `evaluate`, for the F-shape MS classifier."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from ai.core.anatomy import Layer
from ai.fshape.recipe import FShapeRecipe, Registration
from worker.cli.cohorts import (
    Credit,
    Work,
    atlas_bar,
    check_no_model,
    clear_work,
    find_entries,
    print_excluded,
)
from worker.cli.options import Config, settings_from

if TYPE_CHECKING:
    from ai.fshape.cohort import Cohort
    from ai.fshape.cross_validation import CrossValidator
    from worker.cohorts.entries import CohortEntry
    from worker.settings.model import ModelSettings

app = typer.Typer(help="Fit and evaluate the F-shape MS classifier.", no_args_is_help=True)

Table = Annotated[
    Path,
    typer.Argument(
        metavar="COHORT.csv",
        help="Output folder of analyze, or a "
        "CSV of files (path, subject) or of stored patients (patient_id), with a label (ms, "
        "healthy). Optional: age.",
    ),
]
Symmetric = Annotated[
    bool,
    typer.Option("--symmetric", help="Average superior and inferior, if they may be swapped."),
]
MsLayer = Annotated[Layer, typer.Option(case_sensitive=False, help="Retinal layer to classify.")]
RegisterBy = Annotated[
    Registration, typer.Option(help="Match eyes by their layers, or by the paper's varifold.")
]


@app.command("fit")
def fit(
    table: Table,
    out: Annotated[Path, typer.Option(help="Folder for the new model.")] = Path("ms-model"),
    symmetric: Symmetric = False,
    layer: MsLayer = Layer.GCIPL,
    registration: RegisterBy = Registration.LAYERS,
    credit: Credit = "",
    work: Work = None,
    config: Config = None,
) -> None:
    """Fit an MS classifier to a labelled cohort, and cross-validate it for its model card.

    Repeat the command to resume an interrupted run.
    """
    from ai.fshape.fitting import fit_on_maps
    from ai.models.classifier_folder import save_classifier
    from worker.cohorts.entries import Purpose

    check_no_model(out)
    models = settings_from(config).models
    entries = find_entries(table, Purpose.CLASSIFIER, out, config, work)
    with Progress() as progress:
        cohort = _measure(entries, models, work or out / "work", layer, progress, symmetric)
        cohort = replace(cohort, recipe=FShapeRecipe(registration=registration))
        accuracy = _cross_validate(cohort, progress, by_eye=False).accuracy()
        everyone = cohort.register(None, atlas_bar(progress, "Fitting on everyone"))
    fitted = fit_on_maps(cohort.points, everyone.residuals, cohort.groups)
    save_classifier(out, everyone.template, fitted, cohort, accuracy, models.segmenter, credit)
    if work is None:
        clear_work(cohort.checkpoints, out)
    print(f"Chosen: {fitted}.", accuracy.text(), accuracy.explain_calls(), sep="\n")
    print(f"The model is in {out}.")


@app.command("evaluate")
def evaluate(
    table: Table,
    out: Annotated[Path, typer.Option(help="Folder for scores and plots.")] = Path("ms-evaluation"),
    symmetric: Symmetric = False,
    layer: MsLayer = Layer.GCIPL,
    registration: RegisterBy = Registration.LAYERS,
    by_eye: Annotated[
        bool, typer.Option("--by-eye", help="Split folds by eye, not person: inflates accuracy.")
    ] = False,
    shuffles: Annotated[
        int, typer.Option(min=0, help="Number of repeats with shuffled labels, as a control.")
    ] = 0,
    work: Work = None,
    config: Config = None,
) -> None:
    """Score the F-shape method and its baselines by nested cross-validation, split by person.

    The F-shape paper splits by eye (--by-eye), so a test eye's fellow can be trained on.
    """
    from ai.fshape.evaluation import Evaluation
    from ai.fshape.plots import draw_all
    from worker.cohorts.entries import Purpose

    models = settings_from(config).models
    entries = find_entries(table, Purpose.CLASSIFIER, out, config, work)
    with Progress() as progress:
        cohort = _measure(entries, models, work or out / "work", layer, progress, symmetric)
        cohort = replace(cohort, recipe=FShapeRecipe(registration=registration))
        validated = _cross_validate(cohort, progress, by_eye=by_eye)
        everyone = cohort.register(None, atlas_bar(progress, "Mapping everyone"))
        seeds = progress.track(range(shuffles), description="Shuffling") if shuffles else []
        evaluation = Evaluation(validated, everyone, [validated.shuffled_auc(k) for k in seeds])
    out.mkdir(parents=True, exist_ok=True)
    written = [evaluation.write_json(out), *draw_all(evaluation, out)]
    if work is None:
        clear_work(cohort.checkpoints, out)
    print(evaluation.text(), "", *(f"Wrote {path}" for path in written), sep="\n")


def _measure(
    entries: Sequence["CohortEntry"],
    models: "ModelSettings",
    work: Path,
    layer: Layer,
    progress: Progress,
    symmetric: bool,
) -> "Cohort":
    """Measure the cohort's scans, and keep the eyes that cover a common region."""
    from ai.core.checkpoints import Checkpoints
    from ai.fshape.cohort import Cohort
    from ai.fshape.groups import check_groups
    from worker.cohorts.entries import measure_entries
    from worker.cohorts.labeled import in_common_region
    from worker.cohorts.measuring import CohortMeasurer

    check_groups([(entry.person, entry.has_ms) for entry in entries])
    measurer = CohortMeasurer(models.segmenter, Checkpoints(work), models.runtime)
    tracked = progress.track(entries, description="Measuring")
    scans = measure_entries(tracked, measurer, print_excluded)
    eyes, region = in_common_region(scans, print_excluded, symmetric=symmetric)
    print(f"{len(eyes)} of {len(entries)} eyes cover {region}.", flush=True)
    return Cohort(eyes, region, layer, checkpoints=measurer.checkpoints)


def _cross_validate(cohort: "Cohort", progress: Progress, *, by_eye: bool) -> "CrossValidator":
    from ai.fshape.cross_validation import CrossValidator
    from ai.fshape.groups import FOLDS

    return CrossValidator(cohort, atlas_bar(progress, "Cross-validating", FOLDS), by_eye=by_eye)
