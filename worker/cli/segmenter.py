"""The `export-labels`, `train` and `evaluate` commands, for the segmentation model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_SEGMENTER
from worker.cli.options import Config, open_service, settings_from

DataOption = Annotated[
    Path, typer.Option(exists=True, file_okay=False, help="Folder that holds the data sets.")
]


def export_labels(
    folder: Annotated[
        Path, typer.Argument(file_okay=False, help="An empty folder, or an earlier export.")
    ],
    test_percent: Annotated[
        int, typer.Option(min=0, max=100, help="Share of new people to hold out for `evaluate`.")
    ] = 20,
    config: Config = None,
) -> None:
    """Export signed scans and their SEGs as a data set for `train`, split by person.

    The files name their patients. Exits with 1 if a scan is left out for a damaged file.
    """
    from worker.admin import label_export
    from worker.admin.training_set import Omission
    from worker.core.enums import Split
    from worker.storage.spool import Spool

    settings, database = open_service(config)
    spool = Spool(settings.data_dir)
    held, removed = label_export.export_labels(database, spool, folder, test_percent)
    for split in Split:
        people = [each.person for each in held.scans if each.split == split]
        print(f"In {folder / split}: scans: {len(people)}; people: {len(set(people))}.")
    if removed:
        print(f"Scans removed since the last export: {removed}.")
    for omission, count in held.omitted.items():
        print(f"Left out, because {omission}: {count}.")
    if not (held.scans or held.omitted):
        print(
            "No scan that passed quality has a signed result yet. Sign some in the console, under "
            "Review, and let the service's worker make their results."
        )
    if held.omitted[Omission.DAMAGED]:
        raise typer.Exit(1)


def train(
    recipe: Annotated[str, typer.Argument(help="A recipe's TOML file, or a shipped recipe name.")],
    data: DataOption,
    out: Annotated[Path, typer.Option(help="Model folder to write. A run in it is resumed.")],
    start: Annotated[
        Path | None, typer.Option("--from", help="Model folder to fine-tune, or 'shipped'.")
    ] = None,
    teacher: Annotated[
        Path | None,
        typer.Option(help="Model folder, or 'shipped', to label untraced scans. Default: --from."),
    ] = None,
    config: Config = None,
) -> None:
    """Train a segmentation model from a recipe. Repeat the command to resume an interrupted run."""
    from rich.progress import Progress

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
    model: Annotated[
        Path | None, typer.Option(help="Model folder to test. Default: models.segmenter.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Run only this test, such as duke. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Folder for best and worst overlays.")
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Write the scores into the model's card.")
    ] = False,
    config: Config = None,
) -> None:
    """Score a segmentation model on the test split of each data set in the data folder."""
    from ai.evaluation import suite
    from ai.evaluation.overlays import save_overlays
    from ai.models.segmenter_folder import load_segmenter
    from worker.offline import site_labels

    models = settings_from(config).models
    folder = model or models.segmenter
    segmenter, card = load_segmenter(folder, models.runtime, to_measure=False)
    cases = {}
    failed = False
    trials = suite.list_tasks(card, site_labels.READER)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    for name, path in _test_dirs(data, {k: t.folder for k, t in trials.items()}, only).items():
        try:
            outcome = trials[name].run(segmenter, path) if path.is_dir() else None
        except UserError as error:  # the other tests are unaffected
            print(f"{name}: not tested. {error}\n", file=sys.stderr)
            failed = True
            continue
        if record:
            suite.record(folder, name, outcome, segmenter.runtime)
        if outcome is None:
            print(f"{name}: not tested, since there is no {path}.\n")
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


def _test_dirs(data: Path, folders: dict[str, str], only: list[str] | None) -> dict[str, Path]:
    """Map each chosen test to its data folder. `data` may also be the Duke data set itself."""
    only = [name.lower() for name in only or []]
    if unknown := set(only) - set(folders):
        raise UserError(f"This model has no test '{min(unknown)}', only {', '.join(folders)}.")
    paths = {name: data / folder for name, folder in folders.items() if not only or name in only}
    if "duke" in paths and any(data.glob("Subject_*.mat")):
        paths["duke"] = data
    missing = [path.name for path in paths.values() if not path.is_dir()]
    if missing and (only or len(missing) == len(paths)):
        raise UserError(f"{data} holds none of these folders: {', '.join(dict.fromkeys(missing))}.")
    return paths
