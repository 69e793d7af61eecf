"""The `ms` commands, `fit` and `evaluate`, for the F-shape MS classifier."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from ai.core.anatomy import Layer
from ai.core.errors import UserError
from worker.cli.options import Config, settings_from
from worker.settings.model import ModelSettings

if TYPE_CHECKING:
    from ai.fshape.cohort import Cohort
    from ai.fshape.cross_validation import CrossValidator

app = typer.Typer(help="Fit and evaluate the F-shape MS classifier.", no_args_is_help=True)

Table = Annotated[
    Path,
    typer.Argument(metavar="COHORT.csv", help="CSV of scans: path, subject, label (ms, healthy)."),
]
Symmetric = Annotated[
    bool,
    typer.Option("--symmetric", help="Average superior and inferior, if they may be swapped."),
]
MsLayer = Annotated[Layer, typer.Option(case_sensitive=False, help="Retinal layer to classify.")]
Work = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Folder that keeps finished steps for later runs. By default they are kept in the "
        "output folder until this run ends.",
    ),
]


@app.command("fit")
def fit(
    table: Table,
    out: Annotated[Path, typer.Option(help="Folder for the new model.")] = Path("ms-model"),
    symmetric: Symmetric = False,
    layer: MsLayer = Layer.GCIPL,
    credit: Annotated[str, typer.Option(help="Data source and terms, for the model card.")] = "",
    work: Work = None,
    config: Config = None,
) -> None:
    """Fit an MS classifier to a labelled cohort, and cross-validate it for its model card.

    Repeat the command to resume an interrupted run.
    """
    from ai.fshape.fitting import fit_on_maps
    from ai.models.cards import CARD
    from ai.models.classifier_folder import save_classifier

    if (out / CARD).exists():
        raise UserError(f"{out} holds a model already: choose a new folder.")
    models = settings_from(config).models
    with Progress() as progress:
        cohort = _measure(table, models, work or out / "work", layer, progress, symmetric)
        accuracy = _cross_validate(cohort, progress, by_eye=False).accuracy()
        everyone = cohort.register(None, _bar(progress, "Fitting on everyone", 1))
    fitted = fit_on_maps(cohort.points, everyone.residuals, cohort.groups)
    save_classifier(out, everyone.template, fitted, cohort, accuracy, models.segmenter, credit)
    if work is None:
        cohort.checkpoints.clear()
    print(f"Chosen: {fitted}.", accuracy.text(), accuracy.explain_calls(), sep="\n")
    print(f"The model is in {out}.")


@app.command("evaluate")
def evaluate(
    table: Table,
    out: Annotated[Path, typer.Option(help="Folder for scores and plots.")] = Path("ms-evaluation"),
    symmetric: Symmetric = False,
    layer: MsLayer = Layer.GCIPL,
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

    models = settings_from(config).models
    with Progress() as progress:
        cohort = _measure(table, models, work or out / "work", layer, progress, symmetric)
        validated = _cross_validate(cohort, progress, by_eye=by_eye)
        everyone = cohort.register(None, _bar(progress, "Mapping everyone", 1))
        seeds = progress.track(range(shuffles), description="Shuffling") if shuffles else []
        evaluation = Evaluation(validated, everyone, [validated.shuffled_auc(k) for k in seeds])
    out.mkdir(parents=True, exist_ok=True)
    written = [evaluation.write_json(out), *draw_all(evaluation, out)]
    if work is None:
        cohort.checkpoints.clear()
    print(evaluation.text(), "", *(f"Wrote {path}" for path in written), sep="\n")


def _measure(
    table: Path,
    models: ModelSettings,
    work: Path,
    layer: Layer,
    progress: Progress,
    symmetric: bool,
) -> "Cohort":
    """Segment and measure the cohort's scans, and keep the eyes that cover a common region."""
    from ai.core.checkpoints import Checkpoints
    from ai.fshape.cohort import Cohort
    from ai.fshape.groups import check_groups
    from worker.offline.cohort import CohortMeasurer, in_common_region, read_cohort

    def excluded(name: str, reason: str) -> None:
        print(f"Excluded {name}: {reason}", flush=True)

    entries, checkpoints = read_cohort(table), Checkpoints(work)
    check_groups([(entry.subject, entry.has_ms) for entry in entries])
    measurer = CohortMeasurer(models.segmenter, checkpoints, models.runtime)
    eyes = measurer.measure(progress.track(entries, description="Measuring"), excluded)
    eyes, region = in_common_region(eyes, excluded, symmetric=symmetric)
    print(f"{len(eyes)} of {len(entries)} eyes cover {region}.", flush=True)
    return Cohort(eyes, region, layer, checkpoints=checkpoints)


def _cross_validate(cohort: "Cohort", progress: Progress, *, by_eye: bool) -> "CrossValidator":
    from ai.fshape.cross_validation import CrossValidator
    from ai.fshape.groups import FOLDS

    return CrossValidator(cohort, _bar(progress, "Cross-validating", FOLDS), by_eye=by_eye)


def _bar(progress: Progress, title: str, atlases: int) -> Callable[[float], None]:
    """Add a progress bar, and return the function that advances it by a fraction of an atlas.

    The total is slightly low, so that the bar completes despite rounding errors.
    """
    return partial(progress.advance, progress.add_task(title, total=atlases - 1e-9))
