"""Each fast way of running the network, against the plain one."""

import os
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from ai.anatomy import BM, ILM, REGIONS
from ai.errors import UserError
from ai.inference import engine, windows
from ai.inference.floating import FloatNetwork
from ai.inference.integer import IntegerNetwork
from ai.inference.quantized import ByteConv, Grid
from ai.inference.runtime import Runtime
from ai.models.cards import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.models.segmenter_folder import load_network, load_segmenter
from ai.network.design import Design
from ai.network.mdan_unet import MdanUnet
from ai.phantom import make_phantom
from ai.segmentation.bands import BandRunner
from ai.segmentation.segmenter import Segmenter
from ai.training.calibration import ranges_of
from worker.jobs.rerunning import _analyzer

SPACING = 0.00387, 0.0246
HAS = engine.available(is_calibrated=True)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def cysts():
    return make_phantom((7, 288, 256), cyst=True).volume.bscans[3:5, :, 20:160]


@pytest.fixture(scope="module")
def reference():
    return load_segmenter(SHIPPED_SEGMENTER, Runtime.CPU_FLOAT32)[0]


# A processor without bfloat16 emulates it, which is slow but gives the same.
@pytest.mark.parametrize("runtime", sorted({*HAS, Runtime.CPU_BFLOAT16} - {Runtime.CPU_FLOAT32}))
def test_each_runtime_finds_what_the_reference_does(runtime, reference, cysts, monkeypatch):
    monkeypatch.setattr(engine, "has_bfloat16", lambda _: True)
    cysts = cysts[1:, :, 40:100] if runtime not in HAS else cysts
    segmenter = load_segmenter(SHIPPED_SEGMENTER, runtime)[0]
    exact, fast = (each.segment(cysts, *SPACING) for each in (reference, segmenter))
    assert segmenter.runtime == runtime
    assert np.abs(fast.surfaces - exact.surfaces).mean() < 0.05
    assert np.abs(fast.confidence - exact.confidence).mean() < 0.005
    assert (fast.fluid != exact.fluid).sum() < 0.02 * np.count_nonzero(exact.fluid)


def test_a_gpus_groups_and_float16_give_the_same_on_the_processor(reference, cysts, monkeypatch):
    cysts, network = cysts[[0, 1, 1], :, 50:80], load_network(SHIPPED_SEGMENTER)[0]
    segmenter = Segmenter(network)
    segmenter.runtime = Runtime.CUDA_FLOAT16
    segmenter.bands = BandRunner(FloatNetwork(network, CPU, torch.float16), CPU, network.width)
    monkeypatch.setattr(segmenter.bands, "_fitting", lambda _: 2)
    monkeypatch.setattr("ai.segmentation.segmenter._GROUP_ON_GPU", 2)
    exact, fast = (each.segment(cysts, *SPACING) for each in (reference, segmenter))
    assert np.abs(fast.surfaces - exact.surfaces).mean() < 0.02
    assert (fast.fluid != exact.fluid).sum() < 0.02 * np.count_nonzero(exact.fluid)


def test_the_fastest_is_the_default_and_results_name_it(analysis):
    assert analysis.findings.models.runtime == HAS[0]


@pytest.mark.parametrize(
    ("processor", "is_calibrated", "chosen"),
    [
        ({"avx2": True}, True, "cpu int8"),
        ({"avx2": True, "avx512_bf16": True}, True, "cpu int8"),
        ({"avx2": True, "avx512_bf16": True}, False, "cpu bfloat16"),
        ({"avx2": True}, False, "cpu float32"),
        ({"neon": True}, True, "cpu float32"),
    ],
)
def test_a_runtime_is_chosen_by_capability(processor, is_calibrated, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor)
    assert engine.choose(None, is_calibrated=is_calibrated) == chosen
    with pytest.raises(UserError, match=f"'cuda float16' is not to be had .* {chosen}"):
        engine.choose(Runtime.CUDA_FLOAT16, is_calibrated=is_calibrated)


@pytest.mark.parametrize(
    "design",
    [
        Design(),
        Design(nested=False, attention=False, multi_scale_input=False, side_outputs=False),
        Design(nested=False, slices=3),
    ],
    ids=["whole", "plain", "three slices"],
)
@torch.no_grad()
def test_both_engines_follow_any_design(design, monkeypatch):
    monkeypatch.setattr(windows, "_MARGIN", 100)
    torch.manual_seed(0)
    network, image = MdanUnet(16, design), torch.rand(1, design.slices, 32, 48)
    for each in network.modules():
        if isinstance(each, torch.nn.BatchNorm2d):
            each.momentum = 1
            each.bias.normal_(0, 0.3)
    network(image)
    exact = network.eval()(image)[0]
    assert FloatNetwork(network, CPU, torch.float32)(image) == pytest.approx(exact, abs=1e-3)
    found = IntegerNetwork(network, ranges_of(network, [image]))(image)
    assert (found - exact).std() < 0.2 * exact.std((2, 3)).mean()


def worst_convolution():
    """Every code and every weight as large as it can be. Return its error, in codes."""
    weight, codes = torch.ones(16, 32, 3, 3), torch.full((1, 32, 8, 8), 255, dtype=torch.uint8)
    weight[::2, ::4] = -1
    given, made = (
        Grid(torch.ones(32), torch.zeros(32)),
        Grid(torch.full((16,), 300.0), torch.zeros(16)),
    )
    exact = functional.conv2d(codes.float(), weight, padding=1) / 300
    return (ByteConv(weight, torch.zeros(16), given, made, 1)(codes) - exact).abs().max().item()


def test_bytes_do_not_saturate_with_or_without_vnni():
    assert worst_convolution() < 3
    program = "from tests.ai.test_inference import worst_convolution as w; print(w())"
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": os.pathsep.join(sys.path)}
    if torch.backends.cpu.get_cpu_capability() != "AVX2":
        found = subprocess.check_output([sys.executable, "-c", program], env=older)
        assert float(found) == worst_convolution()


def drawn(top, bottom, rows):
    """Logits of a retina that lies between those rows of each column."""
    row = torch.arange(rows)[:, None]
    regions = (row >= top) * 4 + (row >= bottom) * 4
    return 30.0 * functional.one_hot(regions, REGIONS + 4).permute(2, 0, 1)


@given(st.integers(1, 150), st.floats(-0.15, 0.15), st.sampled_from([0, 1, -6, 6]))
def test_windows_hold_the_whole_retina_even_if_the_guide_errs(columns, slope, error):
    top = (108 + slope * (torch.arange(4 * columns) - 2 * columns)).long()
    true, asked = drawn(top, top + 60, 280), []

    def fine(rows, columns):
        asked.append(rows.stop - rows.start)
        return true[:, 4 * rows.start : 4 * rows.stop, 4 * columns.start : 4 * columns.stop]

    found = windows.in_windows(drawn(top[::4] // 4 + error, top[::4] // 4 + 15, 70), fine)
    assert (found[:REGIONS].argmax(0) == true[:REGIONS].argmax(0)).all()
    assert error or max(asked) < 35


def test_a_guide_that_sees_only_a_floater_costs_no_retina():
    edge = torch.ones(80, dtype=torch.long)
    true = drawn(100 * edge, 160 * edge, 200)
    found = windows.in_windows(
        drawn(5 * edge[:20], 7 * edge[:20], 50),
        lambda rows, _: true[:, 4 * rows.start : 4 * rows.stop],
    )
    assert (found[:REGIONS].argmax(0) == true[:REGIONS].argmax(0)).all()


def test_a_tall_detachment_is_not_cut_off_by_the_band_or_the_windows(segmenter, phantom):
    bscan = np.pad(phantom.volume.bscans[4, :, 60:200], ((200, 0), (0, 0)), "reflect")
    bscan[:200] = np.resize(bscan[200:250], (200, 140))
    true = phantom.surfaces[4, :, 60:200] + 200
    lift = (170 * np.exp(-(((np.arange(140) - 70) / 35) ** 2))).round().astype(int)
    for column, (rows, floor) in enumerate(zip(lift, true[BM - 1].astype(int), strict=True)):
        raised = 0.6 * bscan[rows:floor, column] + 6 if rows > 60 else bscan[rows:floor, column]
        bscan[:floor, column] = np.concatenate([raised, bscan[:rows, column]])
    heights, run = [], segmenter.bands.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ai.segmentation.prepare._ABOVE", -20)
        patch.setattr(segmenter.bands, "run", lambda b: heights.append(b[0].shape[1]) or run(b))
        found = segmenter.segment(bscan[None], *SPACING)
    assert heights[-1] > heights[0]
    assert np.abs(found.surfaces[0, ILM] - (true[ILM] - lift))[60:80].max() < 3


def test_a_batch_is_halved_until_it_fits_and_gives_what_single_bands_do(reference, cysts):
    sizes, plain = [], reference.bands

    def short_of_memory(images):
        sizes.append(len(images))
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return plain.engine(images)

    bands = [
        cysts[n, None, 70 : 70 + rows, 50:82].astype(np.float32) / 200
        for n, rows in product((0, 1), (113, 120, 128))
    ]
    runner = BandRunner(short_of_memory, CPU, 16)
    runner._fitting = lambda _: 8
    for together, alone in zip(runner.run(bands), plain.run(bands), strict=True):
        assert together.surfaces == pytest.approx(alone.surfaces, abs=1e-2)
        assert together.confidence == pytest.approx(alone.confidence, abs=1e-3)
        assert together.doubt == pytest.approx(alone.doubt, abs=1e-2)
        assert together.fluid_p == pytest.approx(alone.fluid_p, abs=1e-3)
    assert sizes == [4, 2, 2, 2]


def test_one_band_that_does_not_fit_is_an_error():
    def no_memory(_):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        BandRunner(no_memory, CPU, 16).run([np.zeros((1, 16, 16), np.float32)])


def test_a_rerun_takes_the_results_own_runtime_or_else_the_fastest():
    for recorded, chosen in (("cpu float32", "cpu float32"), ("tpu int4", HAS[0])):
        assert _analyzer(SHIPPED_SEGMENTER, SHIPPED_CLASSIFIER, recorded).models.runtime == chosen


def test_a_model_without_ranges_runs_in_floating_point():
    assert Segmenter(load_network(SHIPPED_SEGMENTER)[0]).runtime != Runtime.CPU_INT8


def test_ranges_that_do_not_match_their_card_are_refused(tmp_path):
    folder = shutil.copytree(SHIPPED_SEGMENTER, tmp_path / "model")
    (folder / "ranges.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"ranges\.safetensors does not match the hash"):
        load_segmenter(folder)
