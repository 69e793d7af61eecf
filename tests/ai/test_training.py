import numpy as np
import pytest
import torch
from scipy.io import savemat

from ai.datasets import duke
from ai.datasets.example import Example, May, traced
from ai.errors import UserError
from ai.evaluation.layers import compare, evaluate_duke
from ai.models.cards import SegmenterCard
from ai.phantom import make_phantom
from ai.training.batches import Batch
from ai.training.crops import CropSource
from ai.training.data import load_set
from ai.training.loss import joint_loss
from ai.training.recipe import DataSet, Recipe, read_recipe
from ai.training.run import train

RECIPE = Recipe(
    width=2,
    steps=4,
    batches=[(2, 32, 32)],
    checkpoint_every=2,
    synthetic_lesions=0.5,
    sets=[DataSet(kind="duke", folder=".", share=1, train=["1"], validation=["2"])],
)


@pytest.fixture(scope="module")
def eye():
    return make_phantom((3, 256, 556))


@pytest.fixture(scope="module")
def duke_folder(tmp_path_factory, eye):
    """The phantom, in the layout of Duke's files. Only the first B-scan is labelled."""
    folder = tmp_path_factory.mktemp("duke")
    layers = eye.surfaces.transpose(1, 2, 0).round() + 1
    layers[:, :, 1:] = layers[:, :20] = layers[3, 200:210] = np.nan
    images = eye.volume.bscans.transpose(1, 2, 0)
    mat = {"images": images, "manualLayers1": layers, "manualLayers2": layers + 1}
    for subject in range(1, 11):
        savemat(folder / f"Subject_{subject:02}.mat", mat | {"manualFluid1": 0.0 * images})
    return folder


def test_duke_rows_count_from_one_and_only_inner_gaps_are_filled(duke_folder, eye):
    (bscan,) = duke.read_subject(duke_folder, "1")
    assert np.isnan(bscan.experts[:, :, :20]).all()
    assert np.abs(bscan.experts[0, :, 20:] - eye.surfaces[0, :, 20:]).max() < 1


def test_a_resumed_run_gives_the_same_weights(duke_folder, tmp_path):
    def interrupt(step, loss):
        if step == 3:
            raise KeyboardInterrupt

    steps = []
    train(RECIPE, duke_folder, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(RECIPE, duke_folder, tmp_path / "resumed", on_step=interrupt)
    train(RECIPE, duke_folder, tmp_path / "resumed", on_step=lambda step, _: steps.append(step))
    whole, resumed = (SegmenterCard.read(tmp_path / name) for name in ("whole", "resumed"))
    assert steps == [3, 4]
    assert resumed.sha256 == whole.sha256
    assert whole.training[0].people == {"duke": ["1"]}
    with pytest.raises(UserError, match="another run"):
        train(RECIPE.model_copy(update={"seed": 1}), duke_folder, tmp_path / "whole")


@pytest.mark.parametrize("people", [{"train": ["1", "06"]}, {"validation": ["10"]}])
def test_a_recipe_may_not_touch_test_people(duke_folder, people):
    with pytest.raises(UserError, match="test people"):
        load_set(DataSet(kind="duke", folder=".", share=1, **people), duke_folder)


def test_the_shipped_recipes_are_those_of_the_shipped_model():
    from ai.models.cards import SHIPPED_SEGMENTER

    used = [Recipe(**run.recipe) for run in SegmenterCard.read(SHIPPED_SEGMENTER).training]
    assert used == [read_recipe("base"), read_recipe("refine")]


@pytest.mark.parametrize("lesions", [0, 1])
def test_labels_follow_the_image_through_every_warp(eye, lesions):
    rows = np.arange(256)[:, None]
    regions = (rows - eye.surfaces[1][:, None] + 0.5).clip(0, 1).sum(0)
    image = (25 * regions).round().astype(np.uint8)  # its brightness counts the surfaces above
    image[-8:] = 0
    dry = np.full(image.shape, May.DRY, np.uint8)
    source = CropSource(Example("", image, 0.00387, 0.01133, *traced(eye.surfaces[1]), dry))
    source.image = regions.astype(np.float32)
    for seed in range(20):
        crop = source.crop(64, 64, lesions, 0.3, np.random.default_rng(seed))
        kept = (crop.fluid == May.DRY) & (crop.image > 0)
        assert np.abs(crop.least.sum(0) - crop.image)[kept].sum() <= 0.05 * kept.sum()
        assert (crop.least.sum(0)[crop.fluid == May.PED].round() == 7).all()
        assert (crop.least.sum(0)[crop.fluid == May.SRF].round() == 6).all()


def test_what_a_set_does_not_label_teaches_nothing():
    logits = torch.randn(
        1, 13, 8, 8, generator=torch.Generator().manual_seed(0), requires_grad=True
    )
    least, most = torch.zeros(1, 8, 8, 8), torch.ones(1, 8, 8, 8)
    fluid = torch.full((1, 8, 8), May.ANY, dtype=torch.uint8)
    fluid[..., :4] = May.IRF
    joint_loss([logits], Batch(None, least, most, fluid), 1).backward()
    assert logits.grad[:, :9].abs().max() < 1e-7
    assert logits.grad[:, 9:, :, 4:].abs().max() < 1e-7
    assert (logits.grad[:, 10, :, :4] < 0).all()


def test_the_papers_measures_on_a_known_shift():
    true = np.tile(np.arange(10, 90, 10, dtype=np.float32)[:, None], 6)
    true[:, 0] = np.nan
    scores = compare([(true + 2, true)], rows=100)
    assert scores.dice["mean"] == 0.8
    assert (scores.thickness_error_px["mean"], scores.contour_error_px["mean"]) == (0, 2)


def test_evaluation_scores_the_model_and_the_experts(segmenter, duke_folder):
    scores = evaluate_duke(segmenter, duke_folder)
    assert scores["model against expert 1"].dice["GCIPL"] > 0.9
    assert scores["expert 2 against expert 1"].contour_error_px["mean"] == 1
