"""Carry out a recipe, from the data folder to a model folder."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from ai.errors import UserError
from ai.models.cards import CARD, TrainingRun
from ai.models.segmenter_folder import load_network, save_network
from ai.network.hardware import best_device
from ai.network.mdan_unet import MdanUnet
from ai.segmentation.segmenter import Segmenter
from ai.training.batches import Batches
from ai.training.data import LoadedSet, load_set
from ai.training.model_labels import with_model_labels
from ai.training.recipe import Recipe
from ai.training.trainer import Trainer
from ai.training.validation import validate


def train(
    recipe: Recipe,
    data_dir: Path,
    out: Path,
    start: Path | None = None,
    on_step: Callable[[int, float], None] = lambda step, loss: None,
) -> TrainingRun:
    """Train, from the model in `start` if one is given. A run left in `out` is resumed."""
    torch.manual_seed(recipe.seed)
    network, card = load_network(start) if start else (MdanUnet(recipe.width), None)
    if network.width != recipe.width:
        raise UserError(f"The recipe has width {recipe.width}, the model {network.width}.")
    if recipe.model_labelled_layers and not start:
        raise UserError("This recipe labels layers with a trained model: name one with --from.")
    sets = [load_set(spec, data_dir) for spec in recipe.sets]
    _claim(out, {"recipe": recipe.model_dump(mode="json"), "from": card and card.sha256})
    if recipe.model_labelled_layers:
        sets = _add_model_labels(sets, Segmenter(network))

    device = best_device()
    trainer, batches = Trainer(recipe, network, device), Batches(recipe, sets, device)
    checkpoint = out / "checkpoint.safetensors"
    if checkpoint.exists():
        trainer.resume(checkpoint)
    segmenter, losses = Segmenter(trainer.average), []
    while trainer.step < recipe.steps:
        losses.append(trainer.learn(batches.draw(trainer.step)))
        on_step(trainer.step, fmean(losses[-50:]))
        if trainer.step % recipe.checkpoint_every == 0:
            trainer.save(checkpoint)
            entry = {"step": trainer.step, "loss": round(fmean(losses), 4)}
            with (out / "log.jsonl").open("a") as log:
                print(json.dumps(entry | validate(segmenter, sets)), file=log)
            losses.clear()

    run = TrainingRun(
        recipe=recipe.model_dump(mode="json"),
        data=[each.credit for each in sets],
        people={each.spec.kind: sorted({e.person for e in each.train}) for each in sets},
        validation=validate(segmenter, sets),
        runtime=segmenter.runtime,
    )
    save_network(out, trainer.average, [*(card.training if card else []), run])
    return run


def _claim(out: Path, plan: dict[str, object]) -> None:
    """Never resume another run's checkpoint, nor overwrite a model that it did not make."""
    marker = out / "run.json"
    taken = json.loads(marker.read_bytes()) != plan if marker.exists() else (out / CARD).exists()
    if taken:
        raise UserError(f"{out} holds another run or model: choose a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    marker.write_text(json.dumps(plan))


def _add_model_labels(sets: list[LoadedSet], segmenter: Segmenter) -> list[LoadedSet]:
    return [
        replace(each, train=[with_model_labels(example, segmenter) for example in each.train])
        for each in sets
    ]
