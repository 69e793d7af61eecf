"""`train` and `evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from ai.core.errors import UserError
from ai.models.cards import SHIPPED_SEGMENTER
from worker.cli.options import Config, settings_from

RecipeArgument = Annotated[str, typer.Argument(help="A TOML file, or a shipped recipe's name.")]
DataOption = Annotated[
    Path, typer.Option(exists=True, file_okay=False, help="The folder that holds the data sets.")
]


def train(
    recipe: RecipeArgument,
    data: DataOption,
    out: Annotated[Path, typer.Option(help="The model folder. A run left here is resumed.")],
    start: Annotated[
        Path | None, typer.Option("--from", help="A model folder to fine-tune, or 'shipped'.")
    ] = None,
    teacher: Annotated[
        Path | None,
        typer.Option(help="The model that makes the model labels. By default, the --from one."),
    ] = None,
    config: Config = None,
) -> None:
    """Train a segmentation model."""
    from ai.datasets.readers import READERS
    from ai.training import run
    from ai.training.recipe import read_recipe
    from worker.offline import site_labels

    plan, runtime = read_recipe(recipe), settings_from(config).models.runtime
    start, teacher = (
        SHIPPED_SEGMENTER if model and model == Path("shipped") and not model.exists() else model
        for model in (start, teacher)
    )
    readers = READERS | {"dicom": site_labels.READER}
    with Progress() as progress:
        task = progress.add_task("Loading", total=plan.steps)

        def show(step: int, loss: float) -> None:
            progress.update(task, completed=step, description=f"Step {step}, loss {loss:.3f}")

        finished = run.train(plan, data, out, start, show, readers, teacher, runtime)
    for name, score in finished.validation.items():
        print(f"Validation, {name}: {score}")
    print(f"The model is in {out}.")


def evaluate(
    data: DataOption,
    model: Annotated[Path | None, typer.Option(help="By default, the one in the settings.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Run this test; may be repeated.")] = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder for a page of overlays.")
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Write the figures into its card.")
    ] = False,
    config: Config = None,
) -> None:
    """Measure a segmentation model on the test part of each set in the data folder."""
    from ai.evaluation import suite
    from ai.evaluation.overlays import save_overlays
    from ai.models.segmenter_folder import load_segmenter
    from worker.offline import site_labels

    models = settings_from(config).models
    folder = model or models.segmenter
    segmenter, card = load_segmenter(folder, models.runtime, to_measure=False)
    cases = {}
    failed = False
    trials = suite.trials(card, site_labels.READER)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    for name, place in _places(data, {k: t.folder for k, t in trials.items()}, only).items():
        try:
            outcome = trials[name].run(segmenter, place) if place.is_dir() else None
        except UserError as error:  # the other tests are unaffected
            print(f"{name}: not tested. {error}\n", file=sys.stderr)
            failed = True
            continue
        if record:
            suite.record(folder, name, outcome, segmenter.runtime)
        if outcome is None:
            print(f"{name}: not tested, since there is no {place}.\n")
            continue
        print(f"{name}: {outcome.tested_on}\n")
        for table in outcome.tables:
            print(table.text(), end="\n\n", flush=True)
        if outcome.cases:
            cases[name] = outcome.cases
    if out and cases:
        save_overlays(cases, out / "overlays.png")
        print(f"The best and the worst B-scans are in {out / 'overlays.png'}.")
    if failed:
        raise typer.Exit(1)


def _places(data: Path, folders: dict[str, str], only: list[str] | None) -> dict[str, Path]:
    """Where each chosen test's data should be. The data folder may also be Duke's own."""
    only = [name.lower() for name in only or []]
    if unknown := set(only) - set(folders):
        raise UserError(f"This model has no test '{min(unknown)}', only {', '.join(folders)}.")
    places = {name: data / folder for name, folder in folders.items() if not only or name in only}
    if "duke" in places and any(data.glob("Subject_*.mat")):
        places["duke"] = data
    missing = [place.name for place in places.values() if not place.is_dir()]
    if missing and (only or len(missing) == len(places)):
        raise UserError(f"{data} holds none of these folders: {', '.join(dict.fromkeys(missing))}.")
    return places
