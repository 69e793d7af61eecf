"""Run a training recipe, from the data folder to a finished model folder."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from ai.core.errors import UserError
from ai.datasets.example import AllowedClasses, Example
from ai.datasets.readers import READERS, Reader
from ai.inference.runtime import Runtime
from ai.models.cards import CARD, SegmenterCard, TrainingRun
from ai.models.segmenter_folder import load_network, save_network
from ai.network.hardware import best_device, has_bfloat16
from ai.network.mdan_unet import MdanUnet
from ai.segmentation.network_input import histogram_of
from ai.segmentation.segmenter import Segmenter
from ai.training.batches import BatchSampler
from ai.training.data import LoadedSet, load_set, people_of
from ai.training.label_cache import label_set
from ai.training.recipe import SHIPPED_RECIPES, Recipe
from ai.training.sketches import read_sketches, with_sketch
from ai.training.trainer import Trainer
from ai.training.validation import log_checkpoint, validate


def train(
    recipe: Recipe,
    data_dir: Path,
    out: Path,
    start: Path | None = None,
    on_step: Callable[[int, float], None] = lambda step, loss: None,
    readers: Mapping[str, Reader] = READERS,
    teacher: Path | None = None,
    runtime: Runtime | None = None,
) -> TrainingRun:
    """Train a model into the folder `out`, or resume the run there, and return the run's record.

    Training starts from the model in `start`, if one is given. The model in `teacher`, or else the
    starting one, makes the model labels that the recipe asks for.
    """
    recipe, network, card = _starting_model(recipe, start)
    teacher_card = _teacher_card(recipe, teacher := teacher or start)
    sets = [load_set(spec, data_dir, readers) for spec in recipe.sets]
    has_layers, has_fluid = _learned_outputs(recipe, sets, card)
    if recipe.sketches:
        sets = _add_sketches(sets, recipe.sketches)
    people, held_out = (people_of(sets, held_out=flag) for flag in (False, True))
    teacher_sha256 = teacher_card.sha256 if teacher_card else None
    _claim_folder(
        out,
        recipe,
        {"from": card.sha256 if card else None, "people": people, "teacher": teacher_sha256},
    )
    if (out / CARD).exists():
        return SegmenterCard.read(out).training[-1]
    if recipe.design.match_histogram and not card:
        first = sets[0].train[len(sets[0].train) // 2]
        quantiles = histogram_of(first.image, first.axial_mm, first.lateral_mm)
        network.histogram.copy_(torch.from_numpy(quantiles))
    if teacher and teacher_card:
        labeller = Segmenter(load_network(teacher)[0], runtime)
        sets = [
            label_set(each, labeller, recipe.teacher_views, out / f"labels/{n}-{each.spec.kind}")
            for n, each in enumerate(sets, 1)
        ]

    device = best_device()
    trainer, batches = Trainer(recipe, network, device), BatchSampler(recipe, sets, network)
    checkpoint = out / "checkpoint.safetensors"
    if checkpoint.exists():
        trainer.resume(checkpoint)
    segmenter = partial(Segmenter, trainer.average, runtime, has_layers=has_layers)
    losses = []
    while trainer.step < recipe.steps:
        losses.append(trainer.train_step(partial(batches.draw, trainer.step)))
        on_step(trainer.step, fmean(losses[-50:]))
        if trainer.step % recipe.checkpoint_every == 0 or trainer.step == recipe.steps:
            trainer.save(checkpoint)
            log_checkpoint(out, trainer.step, fmean(losses), validate(segmenter(), sets))
            losses.clear()

    run = TrainingRun(
        recipe=recipe.model_dump(mode="json"),
        data=list(dict.fromkeys(each.credit for each in sets)),
        people=people,
        held_out=held_out,
        teacher_sha256=teacher_sha256,
        validation=validate(segmenter(), sets, out / "worst.png"),
        runtime=f"{device.type} {'bfloat16' if has_bfloat16(device) else 'float32'}",
    )
    runs = [*(card.training if card else []), run]
    save_network(out, trainer.average, runs, has_layers=has_layers, has_fluid=has_fluid)
    return run


def _starting_model(
    recipe: Recipe, start: Path | None
) -> tuple[Recipe, MdanUnet, SegmenterCard | None]:
    """Load or initialize the network. The recipe returned has a loaded one's width and design."""
    torch.manual_seed(recipe.seed)
    if not start:
        return recipe, MdanUnet(recipe.width, recipe.design), None
    network, card = load_network(start)
    if "width" in recipe.model_fields_set and card.width != recipe.width:
        raise UserError(f"The recipe's width must be the starting model's, {card.width}, or unset.")
    if "design" in recipe.model_fields_set and card.design != recipe.design:
        raise UserError(f"The recipe's [design] must be unset, or the model's: {card.design}.")
    return recipe.model_copy(update={"width": card.width, "design": card.design}), network, card


def _teacher_card(recipe: Recipe, teacher: Path | None) -> SegmenterCard | None:
    """The teacher's model card, or None if the recipe asks for no model labels."""
    if not (recipe.model_labelled_layers or any(each.model_labelled for each in recipe.sets)):
        return None
    if not (teacher and (card := SegmenterCard.read(teacher)).has_layers):
        raise UserError(
            "This recipe labels layers with a trained model: name one with --from or --teacher."
        )
    return card


def _learned_outputs(
    recipe: Recipe, sets: list[LoadedSet], card: SegmenterCard | None
) -> tuple[bool, bool]:
    """Whether the finished model will segment layers, and whether it will segment fluid."""
    examples = [example for each in sets for example in each.train]
    has_layers = recipe.model_labelled_layers or any(example.has_layers for example in examples)
    if card and card.has_layers and not has_layers:
        raise UserError(
            "No set in the recipe has traced layers, so the model would forget them. Add one, or "
            "set model_labelled_layers = true."
        )
    sees_fluid = recipe.synthetic_lesions > 0 or any(
        (e.fluid & AllowedClasses.DRY == 0).any() for e in examples
    )
    return has_layers, recipe.fluid_weight > 0 and (sees_fluid or bool(card and card.has_fluid))


def _add_sketches(sets: list[LoadedSet], name: str) -> list[LoadedSet]:
    if not (table := Path(name) if Path(name).exists() else SHIPPED_RECIPES / name).is_file():
        raise UserError(f"The recipe's sketches must be a file or a shipped name, not {name}.")
    lines = read_sketches(table)

    def sketched(examples: list[Example]) -> list[Example]:
        return [with_sketch(e, lines[e.name]) if e.name in lines else e for e in examples]

    return [replace(each, train=sketched(each.train)) for each in sets]


def _claim_folder(out: Path, recipe: Recipe, inputs: dict[str, object]) -> None:
    """Record the run's recipe and inputs in `out`. Raise UserError if it holds another run's.

    This keeps a run from resuming another's checkpoint, or overwriting a model that it did not
    make.
    """
    marker, plan = out / "run.json", {"recipe": recipe.model_dump(mode="json")} | inputs
    if json.loads(marker.read_bytes()) != plan if marker.exists() else (out / CARD).exists():
        raise UserError(
            f"{out} holds another run or model, or one on other people: choose a new folder."
        )
    out.mkdir(parents=True, exist_ok=True)
    marker.write_text(json.dumps(plan))
