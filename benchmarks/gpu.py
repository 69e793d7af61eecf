"""Test, time and train on a GPU in one command, from one small file of data.

Usage: python -m benchmarks.gpu pack DATA pack.zip      (on the machine that has the data)
       python -m benchmarks.gpu run pack.zip OUT        (on the one that has the GPU)
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_SEGMENTER
from ai.datasets.example import Example
from ai.datasets.readers import READERS
from ai.network.hardware import best_device
from ai.segmentation.prepare import AXIAL_MM, prepare
from ai.training.data import load_set
from ai.training.recipe import read_recipe
from ai.training.run import train
from benchmarks.packing import cropped, pack_readers, write_pack

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
RecipeOption = Annotated[str, typer.Option(help="A TOML file, or a shipped recipe's name.")]
# The tests of the code that runs on the GPU. They need no other program.
_TESTS = [f"tests/ai/{name}" for name in ("inference", "analyses", "training", "fshape")]
_MARGIN_ROWS = 24  # kept above and below the retina's band


class OutOfTimeError(Exception):
    """Stops the training at the first checkpoint after the deadline."""


@app.command()
def pack(data: Path, file: Path, recipe: RecipeOption = "finish", most_mb: float = 55) -> None:
    """Pack the recipe's training and validation B-scans into one small file."""
    sets: dict[str, list[Example]] = {}
    for each in (load_set(spec, data) for spec in read_recipe(recipe).sets):
        sets.setdefault(each.spec.kind, []).extend(map(_crop_retina, each.train + each.validation))
    quality = write_pack(sets, file, int(most_mb * 1e6))
    count = sum(map(len, sets.values()))
    print(f"{file}: {count} B-scans in {file.stat().st_size / 1e6:.1f} MB, JPEG quality {quality}.")


@app.command()
def run(
    file: Path,
    out: Path,
    recipe: RecipeOption = "finish",
    minutes: Annotated[float, typer.Option(help="Time limit, kept at checkpoints.")] = 25,
    processor: Annotated[bool, typer.Option(help="Rehearse without a GPU.")] = False,
) -> None:
    """Run the tests and the benchmark, then fine-tune the shipped model. Run it again to resume."""
    if best_device().type != "cuda" and not processor:
        raise UserError("No GPU works here: `octopacs doctor` says why.")
    deadline, plan = time.monotonic() + 60 * minutes, read_recipe(recipe)
    out.mkdir(parents=True, exist_ok=True)
    passed = [
        _run_module(out / "tests.txt", "pytest", "--quiet", *_TESTS),
        _run_module(out / "speed.txt", "benchmarks.speed", "--rounds", "2"),
    ]

    def on_step(step: int, loss: float) -> None:
        if step > 1 and (step - 1) % plan.checkpoint_every == 0:
            print(f"Saved step {step - 1} of {plan.steps}, at a loss of {loss:.3f}.", flush=True)
            if time.monotonic() > deadline:
                raise OutOfTimeError

    sets = [each.model_copy(update={"folder": "."}) for each in plan.sets]
    plan, readers = plan.model_copy(update={"sets": sets}), pack_readers(file, READERS)
    with suppress(OutOfTimeError):
        train(plan, file.parent, out / "model", SHIPPED_SEGMENTER, on_step, readers)
        print(f"The model is in {out / 'model'}.")
    raise typer.Exit(0 if all(passed) else 1)


def _crop_retina(example: Example) -> Example:
    rows = prepare(example.image, example.axial_mm, example.lateral_mm).bright_rows
    scale = AXIAL_MM / example.axial_mm
    top, bottom = (rows.start - _MARGIN_ROWS) * scale, (rows.stop + _MARGIN_ROWS) * scale
    return cropped(example, slice(max(0, int(top)), int(bottom)))


def _run_module(log: Path, *module: str) -> bool:
    """Run `python -m` into a log, unless it has passed before. Return whether it passed.

    A failure's log is kept under another name, so that the module runs again next time.
    """
    if log.exists():
        return True
    failed = log.with_suffix(".failed.txt")
    with failed.open("w") as file:
        code = subprocess.call([sys.executable, "-m", *module], stdout=file, stderr=file)
    kept = failed if code else failed.replace(log)
    print(f"{module[0]} {'failed' if code else 'passed'}: see {kept}.", flush=True)
    return not code


if __name__ == "__main__":
    try:
        app()
    except UserError as error:
        sys.exit(str(error))
