"""Training the segmenter: recipes, augmentation, losses, the optimizer and resuming."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from ai.core.anatomy import BM
from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_SEGMENTER
from ai.datasets.example import AllowedClasses, Example, traced, unbounded
from ai.models.cards import SegmenterCard
from ai.models.segmenter_folder import load_network, load_segmenter
from ai.network.design import Design
from ai.network.mdan_unet import Logits, MdanUnet
from ai.segmentation.network_input import prepare_input
from ai.training.batches import Batch
from ai.training.crops import CropSource
from ai.training.data import load_set
from ai.training.loss import joint_loss, twin_loss
from ai.training.muon import Muon
from ai.training.recipe import Recipe, SetSpec, read_recipe
from ai.training.run import train
from tests.support.data_sets import write_kermany, write_retouch

RECIPE = Recipe(
    width=2,
    steps=4,
    batches=[(2, 32, 32)],
    checkpoint_every=2,
    synthetic_lesions=0.5,
    sets=[SetSpec(kind="duke", folder=".", share=1, train=["1"], validation=["2"])],
)


@pytest.mark.parametrize(
    "extras", [{}, {"muon": True, "twins": 0.5, "frozen_steps": 1, "shards": 2}]
)
def test_a_resumed_run_gives_the_same_weights(duke_folder, tmp_path, extras):
    recipe = RECIPE.model_copy(update=extras)

    def interrupt(step, loss):
        if step == 3:
            raise KeyboardInterrupt

    steps = []
    train(recipe, duke_folder, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, duke_folder, tmp_path / "resumed", on_step=interrupt)
    train(recipe, duke_folder, tmp_path / "resumed", on_step=lambda step, _: steps.append(step))
    whole, resumed = (SegmenterCard.read(tmp_path / name) for name in ("whole", "resumed"))
    assert steps == [3, 4]
    assert resumed.sha256 == whole.sha256
    assert whole.training[0].people == {"duke": ["1"]}
    with pytest.raises(UserError, match="another run"):
        train(recipe.model_copy(update={"seed": 1}), duke_folder, tmp_path / "whole")


@pytest.mark.parametrize("people", [{"train": ["1", "06"]}, {"validation": ["10"]}])
def test_a_recipe_may_not_train_or_validate_on_test_people(duke_folder, people):
    with pytest.raises(UserError, match="test people"):
        load_set(SetSpec(kind="duke", folder=".", share=1, **people), duke_folder)


def test_the_shipped_recipes_are_those_of_the_shipped_model():
    used = [Recipe(**run.recipe) for run in SegmenterCard.read(SHIPPED_SEGMENTER).training]
    base, *later = map(read_recipe, ("base", "refine", "polish", "finish"))
    inherited = {"width": base.width, "design": base.design}
    assert used == [base, *(each.model_copy(update=inherited) for each in later)]


@pytest.fixture(scope="module")
def counted(wide_phantom):
    """A B-scan whose brightness counts the surfaces above each pixel."""
    surfaces = wide_phantom.surfaces[1]
    image = (np.arange(256)[:, None] - surfaces[:, None] + 0.5).clip(0, 1).sum(0, np.float32)
    dry = np.full(image.shape, AllowedClasses.DRY, np.uint8)
    example = Example("", image[None], 0, 0.00387, 0.01133, *traced(surfaces), dry)
    view = prepare_input(
        MdanUnet(2, Design(flatten=True)), wide_phantom.volume.bscans, 1, 0.00387, 0.01133
    )
    return CropSource(example, replace(view, slices=image[None]))


def surfaces_above(crop):
    return (np.arange(len(crop.fluid))[:, None] - crop.lowest[:, None] + 0.5).clip(0, 1).sum(0)


@pytest.mark.parametrize("lesions", [0, 1])
def test_labels_follow_the_image_through_every_warp(counted, lesions, monkeypatch):
    monkeypatch.setattr("ai.training.lesions.Lesions.paint", lambda *_: None)
    recipe = RECIPE.model_copy(update={"synthetic_lesions": lesions, "steep_tilts": 0.3})
    for seed in range(40):
        crop = counted.crop(128, 96, recipe, np.random.default_rng(seed))
        wrong = np.abs(surfaces_above(crop) - crop.image[0])[crop.image[0] > 0]
        assert (wrong > 0.6).sum() <= 0.02 * len(wrong)


def test_each_synthetic_fluid_lies_in_its_layer_over_a_smooth_membrane(counted):
    recipe, seen = RECIPE.model_copy(update={"synthetic_lesions": 1}), set()
    for seed in range(60):
        crop = counted.crop(192, 128, recipe, np.random.default_rng(seed))
        layers = surfaces_above(crop).round()
        for fluid, allowed in (
            (AllowedClasses.IRF, range(1, 6)),
            (AllowedClasses.SRF, [6]),
            (AllowedClasses.PED, [7]),
        ):
            if (inside := layers[crop.fluid == fluid]).size > 50:
                assert np.isin(inside, allowed).mean() > 0.95
                seen.add(fluid)
        assert np.abs(np.diff(crop.lowest[BM], 2)).max() < 0.5
        assert np.isfinite(crop.image).all()
    assert len(seen) == 3


def test_unlabelled_pixels_give_no_gradient():
    noise = torch.Generator().manual_seed(0)
    regions, fluids = (
        torch.randn(1, *shape, generator=noise, requires_grad=True)
        for shape in ((9, 8, 2), (4, 8, 8))
    )
    fluid = torch.full((1, 8, 8), AllowedClasses.ANY, dtype=torch.uint8)
    fluid[..., :4] = AllowedClasses.IRF
    bounds = (torch.from_numpy(each)[None] for each in unbounded(8))
    joint_loss([Logits(regions, fluids)], Batch(None, *bounds, fluid), 1, 1).backward()
    assert regions.grad.abs().max() < 1e-7
    assert fluids.grad[..., 4:].abs().max() < 1e-7
    assert (fluids.grad[:, 1, :, :4] < 0).all()


def test_the_twin_loss_grows_with_how_far_the_surfaces_moved():
    def logits(shift):
        regions = ((torch.arange(60) - shift) // 6).clamp(0, 8)[:, None].expand(60, 32)
        return 30.0 * torch.nn.functional.one_hot(regions, 9).permute(2, 0, 1)

    same, near, far = (twin_loss(torch.stack([logits(0), logits(k)])).item() for k in (0, 1, 3))
    assert same == 0 < near < far


def test_muon_steps_about_equally_far_in_every_direction():
    kernel = torch.nn.Parameter(torch.zeros(8, 8, 3, 3))
    noise = torch.randn(8, 8, 3, 3, generator=torch.Generator().manual_seed(0))
    kernel.grad = noise * torch.logspace(0, -1.5, 8)[:, None, None, None]
    optimizer = Muon([kernel], weight_decay=0)
    optimizer.param_groups[0]["lr"] = 1
    optimizer.step()
    lengths = torch.linalg.svdvals(kernel.detach().flatten(1))
    assert lengths.max() < 2 * lengths.min()
    assert (kernel * kernel.grad).sum() < 0


def test_the_papers_rate_falls_by_a_fifth_every_15_of_100_epochs():
    recipe = read_recipe("paper-layers")
    rates = [recipe.rate_at(epoch * recipe.steps // 100) for epoch in (0, 14, 15, 99)]
    assert rates == pytest.approx([1e-3, 1e-3, 8e-4, 1e-3 * 0.8**6])


def test_the_papers_fluid_protocol_trains_a_model_that_is_refused_as_a_segmenter(
    wide_phantom, tmp_path
):
    bscans = wide_phantom.volume.bscans[..., :64]
    for name in ("TRAIN001", "TRAIN002"):
        write_retouch(tmp_path / "retouch", name, bscans, (bscans > 200).astype(np.uint8))
    sets = [SetSpec(kind="retouch", folder="retouch", share=1, validation=["train002"])]
    small = {"width": 2, "steps": 2, "batches": [(2, 32, 32)], "plain": 0.5, "sets": sets}
    run = train(read_recipe("paper-fluid").model_copy(update=small), tmp_path, tmp_path / "model")
    assert list(run.validation) == ["retouch IRF Dice"]
    assert (tmp_path / "model/worst.png").exists()
    network, card = load_network(tmp_path / "model")
    assert network.histogram[-1] > 1
    assert "RETOUCH" in card.terms
    with pytest.raises(UserError, match="no layers"):
        load_segmenter(tmp_path / "model")


def test_a_model_trained_without_fluid_is_refused_as_a_segmenter(duke_folder, tmp_path):
    train(RECIPE.model_copy(update={"synthetic_lesions": 0, "steps": 1}), duke_folder, tmp_path)
    with pytest.raises(UserError, match="no fluid"):
        load_segmenter(tmp_path)


def test_a_finished_run_is_left_alone_and_does_not_resume_on_different_data(duke_folder, tmp_path):
    data = shutil.copytree(duke_folder, tmp_path / "data")
    shutil.copy(data / "Subject_10.mat", data / "Subject_10 (1).mat")
    recipe = RECIPE.model_copy(update={"sets": [SetSpec(kind="duke", folder=".", share=1)]})
    assert train(recipe, data, tmp_path).people == {"duke": ["1", "2", "3", "4", "5"]}
    SegmenterCard.read(tmp_path).model_copy(update={"validated_makes": ["A"]}).write(tmp_path)
    train(recipe, data, tmp_path)
    assert SegmenterCard.read(tmp_path).validated_makes == ["A"]
    (data / "Subject_05.mat").unlink()
    with pytest.raises(UserError, match="other people"):
        train(recipe, data, tmp_path)


def test_fine_tuning_on_fluid_alone_requires_model_labelled_layers(wide_phantom, tmp_path):
    bscan = wide_phantom.volume.bscans[0]
    write_kermany(tmp_path, bscan, 0 * bscan)
    sets = [SetSpec(kind="kermany", folder=".", share=1)]
    recipe = Recipe(steps=1, batches=[(2, 32, 32)], sets=sets)
    with pytest.raises(UserError, match="would forget"):
        train(recipe, tmp_path, tmp_path / "model", SHIPPED_SEGMENTER)
    recipe = recipe.model_copy(update={"model_labelled_layers": True, "mistakes": 1})
    train(recipe, tmp_path, tmp_path / "model", SHIPPED_SEGMENTER)
    assert SegmenterCard.read(tmp_path / "model").has_layers


@pytest.mark.parametrize(
    ("text", "cause"),
    [("batches = [[2, 100, 64]]", "multiple of 16"), ("[design]\nslices = 2", "design.slices")],
)
def test_a_recipe_that_cannot_run_is_refused_at_once(tmp_path, text, cause):
    sets = 'steps = 1\nsets = [{kind = "duke", folder = ".", share = 1}]\n'
    (tmp_path / "r.toml").write_text(sets + text)
    with pytest.raises(UserError, match=cause):
        read_recipe("r.toml")
