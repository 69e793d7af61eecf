import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from ai.datasets.example import Example, May, traced
from ai.errors import UserError
from ai.inference.runtime import Runtime
from ai.models.cards import SHIPPED_SEGMENTER, SegmenterCard
from ai.models.segmenter_folder import load_network, load_segmenter, save_network
from ai.network.mdan_unet import MdanUnet
from ai.training import calibration
from ai.training.batches import Batch
from ai.training.crops import CropSource
from ai.training.data import load_set
from ai.training.loss import joint_loss, twin_loss
from ai.training.muon import Muon
from ai.training.recipe import DataSet, Recipe, read_recipe
from ai.training.run import train
from tests.support.data_sets import write_kermany, write_retouch

RECIPE = Recipe(
    width=2,
    steps=4,
    batches=[(2, 32, 32)],
    checkpoint_every=2,
    synthetic_lesions=0.5,
    sets=[DataSet(kind="duke", folder=".", share=1, train=["1"], validation=["2"])],
)


@pytest.mark.parametrize("extras", [{}, {"muon": True, "twins": 0.5, "frozen_steps": 1}])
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
def test_a_recipe_may_not_touch_test_people(duke_folder, people):
    with pytest.raises(UserError, match="test people"):
        load_set(DataSet(kind="duke", folder=".", share=1, **people), duke_folder)


def test_the_shipped_recipes_are_those_of_the_shipped_model():
    used = [Recipe(**run.recipe) for run in SegmenterCard.read(SHIPPED_SEGMENTER).training]
    assert used == [read_recipe(name) for name in ("base", "refine", "polish")]


@pytest.mark.parametrize("lesions", [0, 1])
def test_labels_follow_the_image_through_every_warp(wide_phantom, lesions):
    eye, recipe = (
        wide_phantom,
        RECIPE.model_copy(update={"synthetic_lesions": lesions, "steep_tilts": 0.3}),
    )
    rows = np.arange(256)[:, None]
    # An image whose brightness counts the surfaces above.
    regions = (rows - eye.surfaces[1][:, None] + 0.5).clip(0, 1).sum(0)
    dry = np.full(regions.shape, May.DRY, np.uint8)
    example = Example("", regions[None], 0, 0.00387, 0.01133, *traced(eye.surfaces[1]), dry)
    source = CropSource(example, regions[None].astype(np.float32))
    for seed in range(20):
        crop = source.crop(64, 64, recipe, np.random.default_rng(seed))
        kept = (crop.fluid == May.DRY) & (crop.image[0] > 0)
        assert np.abs(crop.least.sum(0) - crop.image[0])[kept].sum() <= 0.05 * kept.sum()
        assert (crop.least.sum(0)[crop.fluid == May.PED].round() == 7).all()
        assert (crop.least.sum(0)[crop.fluid == May.SRF].round() == 6).all()


def test_what_a_set_does_not_label_teaches_nothing():
    logits = torch.randn(
        1, 13, 8, 8, generator=torch.Generator().manual_seed(0), requires_grad=True
    )
    least, most = torch.zeros(1, 8, 8, 8), torch.ones(1, 8, 8, 8)
    fluid = torch.full((1, 8, 8), May.ANY, dtype=torch.uint8)
    fluid[..., :4] = May.IRF
    joint_loss([logits], Batch(None, least, most, fluid), 1, 1).backward()
    assert logits.grad[:, :9].abs().max() < 1e-7
    assert logits.grad[:, 9:, :, 4:].abs().max() < 1e-7
    assert (logits.grad[:, 10, :, :4] < 0).all()


def test_the_twin_loss_grows_with_how_far_the_surfaces_moved():
    def logits(shift):
        regions = ((torch.arange(60) - shift) // 6).clamp(0, 8)[:, None].expand(60, 32)
        return 30.0 * torch.nn.functional.one_hot(regions, 13).permute(2, 0, 1)

    same, near, far = (twin_loss(logits(0), logits(shift)).item() for shift in (0, 1, 3))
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


def test_the_papers_fluid_protocol_makes_a_model_that_may_not_measure(wide_phantom, tmp_path):
    bscans = wide_phantom.volume.bscans[..., :64]
    for name in ("TRAIN001", "TRAIN002"):
        write_retouch(tmp_path / "retouch", name, bscans, (bscans > 200).astype(np.uint8))
    sets = [DataSet(kind="retouch", folder="retouch", share=1, validation=["train002"])]
    small = {"width": 2, "steps": 2, "batches": [(2, 32, 32)], "plain": 0.5, "sets": sets}
    run = train(read_recipe("paper-fluid").model_copy(update=small), tmp_path, tmp_path / "model")
    assert list(run.validation) == ["retouch IRF Dice"]
    network, card = load_network(tmp_path / "model")
    assert network.histogram[-1] > 1
    assert "RETOUCH" in card.terms
    with pytest.raises(UserError, match="no layers"):
        load_segmenter(tmp_path / "model")


def test_a_model_that_saw_no_fluid_may_not_measure(duke_folder, tmp_path):
    train(RECIPE.model_copy(update={"synthetic_lesions": 0, "steps": 1}), duke_folder, tmp_path)
    with pytest.raises(UserError, match="no fluid"):
        load_segmenter(tmp_path)


def test_a_finished_run_is_left_alone_and_other_people_do_not_resume_it(duke_folder, tmp_path):
    data = shutil.copytree(duke_folder, tmp_path / "data")
    shutil.copy(data / "Subject_10.mat", data / "Subject_10 (1).mat")
    recipe = RECIPE.model_copy(update={"sets": [DataSet(kind="duke", folder=".", share=1)]})
    assert train(recipe, data, tmp_path).people == {"duke": ["1", "2", "3", "4", "5"]}
    SegmenterCard.read(tmp_path).model_copy(update={"validated_makes": ["A"]}).write(tmp_path)
    train(recipe, data, tmp_path)
    assert SegmenterCard.read(tmp_path).validated_makes == ["A"]
    (data / "Subject_05.mat").unlink()
    with pytest.raises(UserError, match="other people"):
        train(recipe, data, tmp_path)


def test_fine_tuning_on_fluid_alone_may_not_wear_the_layers_away(wide_phantom, tmp_path):
    bscan = wide_phantom.volume.bscans[0]
    write_kermany(tmp_path, bscan, 0 * bscan)
    sets = [DataSet(kind="kermany", folder=".", share=1)]
    recipe = Recipe(steps=1, batches=[(2, 32, 32)], sets=sets)
    with pytest.raises(UserError, match="would forget"):
        train(recipe, tmp_path, tmp_path / "model", SHIPPED_SEGMENTER)
    recipe = recipe.model_copy(update={"model_labelled_layers": True, "mistakes": 1})
    train(recipe, tmp_path, tmp_path / "model", SHIPPED_SEGMENTER)
    assert SegmenterCard.read(tmp_path / "model").has_layers


def test_int8_is_allowed_only_by_a_calibration_that_finds_it_harmless(
    duke_folder, tmp_path, monkeypatch
):
    sets = [replace(load_set(spec, duke_folder), train=[]) for spec in RECIPE.sets]
    save_network(tmp_path, MdanUnet(2), [])
    with pytest.raises(calibration.NotCalibratedError, match="width of 16"):
        calibration.calibrate(tmp_path, sets)
    save_network(tmp_path, load_network(SHIPPED_SEGMENTER)[0], [])
    with monkeypatch.context() as patch:
        patch.setattr(calibration, "MOST_SHIFT_UM", 0.001)
        with pytest.raises(calibration.NotCalibratedError, match="would move its surfaces"):
            calibration.calibrate(tmp_path, sets)
    with pytest.raises(calibration.NotCalibratedError, match="too little IRF"):
        calibration.calibrate(tmp_path, sets)
    monkeypatch.setattr(calibration, "LEAST_FLUID_PIXELS", 0)
    with pytest.raises(UserError, match="not to be had"):
        load_segmenter(tmp_path, Runtime.CPU_INT8)
    assert 0 < calibration.calibrate(tmp_path, sets) < 0.25
    assert load_segmenter(tmp_path, Runtime.CPU_INT8)[1].has_seen("duke") == {"2"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("batches = [[2, 100, 64]]", "multiple of 16"), ("[design]\nslices = 2", "design.slices")],
)
def test_a_recipe_that_cannot_run_is_refused_at_once(tmp_path, text, cause):
    sets = 'steps = 1\nsets = [{kind = "duke", folder = ".", share = 1}]\n'
    (tmp_path / "r.toml").write_text(sets + text)
    with pytest.raises(UserError, match=cause):
        read_recipe("r.toml")
