"""`train` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from worker.cli.options import Config, settings_from

DataOption = Annotated[
    Path, typer.Option(exists=True, file_okay=False, help="The folder that holds the data sets.")
]


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a shipped recipe: base, refine.")],
    data: DataOption,
    out: Annotated[Path, typer.Option(help="The model folder. A run left here is resumed.")],
    start: Annotated[Path | None, typer.Option("--from", help="A model to fine-tune.")] = None,
) -> None:
    """Train a segmentation model."""
    from ai.training import run
    from ai.training.recipe import read_recipe

    plan = read_recipe(recipe)
    with Progress() as progress:
        task = progress.add_task("Loading", total=plan.steps)

        def show(step: int, loss: float) -> None:
            progress.update(task, completed=step, description=f"Step {step}, loss {loss:.3f}")

        finished = run.train(plan, data, out, start, show)
    for name, score in finished.validation.items():
        print(f"Validation, {name}: {score}")
    print(f"The model is in {out}.")


def evaluate(
    data: DataOption,
    model: Annotated[Path | None, typer.Option(help="By default, the one in the settings.")] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Write the figures into its card.")
    ] = False,
    config: Config = None,
) -> None:
    """Measure a segmentation model on the test part of each set in the data folder."""
    from ai.evaluation.layers import evaluate_duke
    from ai.evaluation.others import OTHER_SETS
    from ai.models.segmenter_folder import load_network
    from ai.segmentation.segmenter import Segmenter

    folder = model or settings_from(config).models.segmenter
    network, card = load_network(folder)
    segmenter = Segmenter(network)
    duke = data / "duke_dme" if (data / "duke_dme").is_dir() else data
    for side, measures in evaluate_duke(segmenter, duke).items():
        card.accuracy[f"Duke 6 to 10, {side}"] = measures.model_dump()
        print(f"Duke 6 to 10, {side}")
        for measure, values in measures:
            print(f"  {measure:19}", *(f"{k} {v:.3f}" for k, v in values.items()), sep="  ")
    for name, (title, measure_set) in OTHER_SETS.items():
        if (data / name).is_dir():
            figures = measure_set(segmenter, data / name)
            card.accuracy[title] = {k: round(v, 3) for k, v in figures.items()}
            print(title, *(f"  {k}: {v:.3f}" for k, v in figures.items()), sep="\n", flush=True)
    if record:
        card.write(folder)
