"""Carry out a recipe, from the data folder to a model folder."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from ai.datasets.example import May
from ai.datasets.readers import READERS, Reader
from ai.errors import UserError
from ai.models.cards import CARD, SegmenterCard, TrainingRun
from ai.models.segmenter_folder import load_network, save_network
from ai.network.hardware import best_device, has_bfloat16
from ai.network.mdan_unet import MdanUnet
from ai.segmentation.segmenter import Segmenter
from ai.segmentation.view import histogram_of
from ai.training.batches import Batches
from ai.training.data import LoadedSet, load_set, people_of
from ai.training.log import log_checkpoint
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
    readers: Mapping[str, Reader] = READERS,
) -> TrainingRun:
    """Train, from the model in `start` if one is given. A run left in `out` is resumed."""
    network, card = _starting_model(recipe, start)
    sets = [load_set(spec, data_dir, readers) for spec in recipe.sets]
    has_layers, has_fluid = _taught(recipe, sets, card)
    people, held_out = (people_of(sets, held_out=flag) for flag in (False, True))
    _claim(out, recipe, card.sha256 if card else None, people)
    if (out / CARD).exists():
        return SegmenterCard.read(out).training[-1]
    if recipe.design.match_histogram and not card:
        first = sets[0].train[len(sets[0].train) // 2]
        quantiles = histogram_of(first.image, first.axial_mm, first.lateral_mm)
        network.histogram.copy_(torch.from_numpy(quantiles))
    if recipe.model_labelled_layers:
        sets = _add_model_labels(sets, Segmenter(network), recipe)

    device = best_device()
    trainer, batches = Trainer(recipe, network, device), Batches(recipe, sets, network, device)
    checkpoint = out / "checkpoint.safetensors"
    if checkpoint.exists():
        trainer.resume(checkpoint)
    segmenter = partial(Segmenter, trainer.average, has_layers=has_layers)
    losses, scores = [], None
    while trainer.step < recipe.steps:
        losses.append(trainer.learn(batches.draw(trainer.step)))
        on_step(trainer.step, fmean(losses[-50:]))
        if trainer.step % recipe.checkpoint_every == 0 or trainer.step == recipe.steps:
            trainer.save(checkpoint)
            scores = validate(segmenter(), sets)
            log_checkpoint(out, trainer.step, fmean(losses), scores)
            losses.clear()

    run = TrainingRun(
        recipe=recipe.model_dump(mode="json"),
        data=list(dict.fromkeys(each.credit for each in sets)),
        people=people,
        held_out=held_out,
        validation=validate(segmenter(), sets) if scores is None else scores,
        runtime=f"{device.type} {'bfloat16' if has_bfloat16(device) else 'float32'}",
    )
    runs = [*(card.training if card else []), run]
    save_network(out, trainer.average, runs, has_layers=has_layers, has_fluid=has_fluid)
    return run


def _starting_model(recipe: Recipe, start: Path | None) -> tuple[MdanUnet, SegmenterCard | None]:
    torch.manual_seed(recipe.seed)
    network, card = load_network(start) if start else (MdanUnet(recipe.width, recipe.design), None)
    if network.width != recipe.width:
        raise UserError(f"The recipe has width {recipe.width}, the model {network.width}.")
    if network.design != recipe.design:
        raise UserError(f"The recipe's [design] is not the model's: {network.design}.")
    if recipe.model_labelled_layers and not (card and card.has_layers):
        raise UserError("This recipe labels layers with a trained model: name one with --from.")
    return network, card


def _taught(recipe: Recipe, sets: list[LoadedSet], card: SegmenterCard | None) -> tuple[bool, bool]:
    """Whether the finished model will know layers, and whether it will know fluid."""
    examples = [example for each in sets for example in each.train]
    has_layers = recipe.model_labelled_layers or any(example.has_layers for example in examples)
    if card and card.has_layers and not has_layers:
        raise UserError(
            "No set in the recipe has traced layers, so the model would forget them. Add one, or "
            "set model_labelled_layers = true."
        )
    shown = recipe.synthetic_lesions > 0 or any((e.fluid & May.DRY == 0).any() for e in examples)
    return has_layers, recipe.fluid_weight > 0 and (shown or bool(card and card.has_fluid))


def _claim(out: Path, recipe: Recipe, start: str | None, people: dict[str, list[str]]) -> None:
    """Never resume another run's checkpoint, nor overwrite a model that it did not make."""
    marker = out / "run.json"
    if marker.exists():
        found = json.loads(marker.read_bytes())
        planned = Recipe(**found["recipe"]), found["from"], found.get("people", people)
        taken = planned != (recipe, start, people)
    else:
        taken = (out / CARD).exists()
    if taken:
        raise UserError(
            f"{out} holds another run or model, or one on other people: choose a new folder."
        )
    out.mkdir(parents=True, exist_ok=True)
    plan = {"recipe": recipe.model_dump(mode="json"), "from": start, "people": people}
    marker.write_text(json.dumps(plan))


def _add_model_labels(
    sets: list[LoadedSet], segmenter: Segmenter, recipe: Recipe
) -> list[LoadedSet]:
    label = partial(with_model_labels, segmenter=segmenter, note_mistakes=recipe.mistakes > 0)
    return [replace(each, train=list(map(label, each.train))) for each in sets]
