"""`ms fit` and `ms evaluate`."""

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
    from ai.fshape.cross_validation import CrossValidated

app = typer.Typer(help="The F-shape classifier.", no_args_is_help=True)

Table = Annotated[
    Path, typer.Argument(metavar="COHORT.csv", help="Columns: path, subject, label (ms, healthy).")
]
Symmetric = Annotated[
    bool,
    typer.Option("--symmetric", help="Average top and bottom, if the scans may be upside down."),
]
Signal = Annotated[Layer, typer.Option(case_sensitive=False, help="The layer to classify.")]
Work = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Keep each finished step here for later runs. By default they are kept in the output "
        "folder until this run ends.",
    ),
]


@app.command("fit")
def fit(
    table: Table,
    out: Annotated[Path, typer.Option(help="The new model folder.")] = Path("ms-model"),
    symmetric: Symmetric = False,
    layer: Signal = Layer.GCIPL,
    credit: Annotated[str, typer.Option(help="The data's source and terms, for the card.")] = "",
    work: Work = None,
    config: Config = None,
) -> None:
    """Fit a classifier, and cross-validate it for its card. Run it again to resume."""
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
    print(f"Chosen: {fitted}.", accuracy.text(), accuracy.calls(), sep="\n")
    print(f"The model is in {out}.")


@app.command("evaluate")
def evaluate(
    table: Table,
    out: Annotated[Path, typer.Option(help="For the curves and maps.")] = Path("ms-evaluation"),
    symmetric: Symmetric = False,
    layer: Signal = Layer.GCIPL,
    by_eye: Annotated[
        bool, typer.Option("--by-eye", help="Split by eye, as the paper does. It flatters.")
    ] = False,
    shuffles: Annotated[
        int, typer.Option(min=0, help="Repeat it so many times with shuffled labels.")
    ] = 0,
    work: Work = None,
    config: Config = None,
) -> None:
    """Cross-validate the method beside its baselines, nested and split by person."""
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
    from ai.core.checkpoints import Checkpoints
    from ai.fshape.cohort import Cohort
    from ai.fshape.groups import check_groups
    from worker.offline.cohort import Measurer, in_common_region, read_table

    def excluded(name: str, reason: str) -> None:
        print(f"Excluded {name}: {reason}", flush=True)

    entries, checkpoints = read_table(table), Checkpoints(work)
    check_groups([(entry.subject, entry.has_ms) for entry in entries])
    measurer = Measurer(models.segmenter, checkpoints, models.runtime)
    eyes = measurer.measure(progress.track(entries, description="Measuring"), excluded)
    eyes, region = in_common_region(eyes, excluded, symmetric=symmetric)
    print(f"{len(eyes)} of {len(entries)} eyes cover {region}.", flush=True)
    return Cohort(eyes, region, layer, checkpoints=checkpoints)


def _cross_validate(cohort: "Cohort", progress: Progress, *, by_eye: bool) -> "CrossValidated":
    from ai.fshape.cross_validation import CrossValidated
    from ai.fshape.groups import FOLDS

    return CrossValidated(cohort, _bar(progress, "Cross-validating", FOLDS), by_eye=by_eye)


def _bar(progress: Progress, title: str, atlases: int) -> Callable[[float], None]:
    return partial(progress.advance, progress.add_task(title, total=atlases - 1e-9))  # for rounding
