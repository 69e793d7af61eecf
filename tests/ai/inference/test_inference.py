"""Each fast runtime, against the float32 reference on the CPU."""

import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from ai.analyses.analyzer import Analyzer
from ai.core.anatomy import BM, ILM
from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.datasets.phantom import make_phantom
from ai.inference import engine
from ai.inference.engine import FloatNetwork
from ai.inference.runtime import Runtime
from ai.models.segmenter_folder import load_network, load_segmenter
from ai.network import hardware
from ai.network.design import Design
from ai.network.mdan_unet import Logits, MdanUnet
from ai.segmentation.band_runner import BandRunner
from ai.segmentation.segmenter import Segmenter
from worker.admin.rerunning import _analyzer

SPACING = 0.00387, 0.0246
AVAILABLE = engine.available_runtimes()
CPU = torch.device("cpu")
FORMAT_1 = Path(__file__).parents[2] / "stored/segmenter-format-1"


@pytest.fixture(scope="module")
def cysts():
    return make_phantom((7, 288, 256), cyst=True).volume.bscans[3:5, :, 20:160]


@pytest.fixture(scope="module")
def reference():
    return load_segmenter(SHIPPED_SEGMENTER, Runtime.CPU_FLOAT32)[0]


# A processor without bfloat16 emulates it, which is slow but gives the same.
@pytest.mark.parametrize(
    "runtime", sorted({*AVAILABLE, Runtime.CPU_BFLOAT16} - {Runtime.CPU_FLOAT32})
)
def test_each_runtime_agrees_with_the_float32_reference(runtime, reference, cysts, monkeypatch):
    monkeypatch.setattr(engine, "has_bfloat16", lambda _: True)
    cysts = cysts[1:, :, 40:100] if runtime not in AVAILABLE else cysts
    segmenter = load_segmenter(SHIPPED_SEGMENTER, runtime)[0]
    exact, fast = (each.segment(cysts, *SPACING) for each in (reference, segmenter))
    assert segmenter.runtime == runtime
    assert np.abs(fast.surfaces - exact.surfaces).mean() < 0.05
    assert np.abs(fast.confidence - exact.confidence).mean() < 0.005
    assert (fast.fluid != exact.fluid).sum() < 0.02 * np.count_nonzero(exact.fluid)


def test_gpu_batching_and_float16_agree_with_the_reference_on_the_cpu(
    reference, cysts, monkeypatch
):
    cysts, network = cysts[[0, 1, 1], :, 50:80], load_network(SHIPPED_SEGMENTER)[0]
    segmenter = Segmenter(network)
    segmenter.runtime = Runtime.CUDA_FLOAT16
    segmenter.bands = BandRunner(FloatNetwork(network, CPU, torch.float16), CPU, network)
    monkeypatch.setattr(segmenter.bands, "_batch_size", lambda _: 2)
    monkeypatch.setattr("ai.segmentation.segmenter._GROUP_ON_GPU", 2)
    exact, fast = (each.segment(cysts, *SPACING) for each in (reference, segmenter))
    assert np.abs(fast.surfaces - exact.surfaces).mean() < 0.02
    assert (fast.fluid != exact.fluid).sum() < 0.02 * np.count_nonzero(exact.fluid)


def test_the_fastest_runtime_is_the_default_and_is_recorded(analysis):
    assert analysis.findings.models.runtime == AVAILABLE[0]


@pytest.mark.parametrize(
    ("processor", "chosen"),
    [({"avx2": True, "avx512_bf16": True}, "cpu bfloat16"), ({"avx2": True}, "cpu float32")],
)
def test_a_runtime_is_chosen_by_capability(processor, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor)
    assert engine.start_engine(MdanUnet(2), None)[0] == chosen
    with pytest.raises(UserError, match=f"cannot run 'cuda float16'.* {chosen}"):
        engine.start_engine(MdanUnet(2), Runtime.CUDA_FLOAT16)


@pytest.fixture
def gpu(monkeypatch):
    """A stand-in for a GPU, which computes on the processor and passes its logits to a function."""

    def install(spoil):
        def build(network, device, precision):
            real = FloatNetwork(network, CPU, torch.float32)
            if device == CPU:
                return real
            return lambda images: Logits(*(spoil(each, precision) for each in real(images)))

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
        monkeypatch.setattr(engine, "FloatNetwork", build)
        return load_network(SHIPPED_SEGMENTER)[0]

    return install


def no_kernels(logits, precision):
    raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")


@pytest.mark.parametrize(
    ("spoil", "chosen"),
    [
        (lambda logits, _: logits, "cuda float16"),
        (lambda logits, dtype: logits * (np.nan if dtype == torch.float16 else 1), "cuda float32"),
        (lambda logits, _: logits.roll(3, 2), "cpu"),
        (no_kernels, "cpu"),
    ],
    ids=["sound", "overflow in float16", "wrong", "no kernels"],
)
def test_a_gpu_is_chosen_only_if_it_agrees_with_the_cpu(gpu, spoil, chosen):
    assert engine.start_engine(gpu(spoil), None)[0].startswith(chosen)


def test_a_gpu_that_is_asked_for_and_fails_is_an_error_that_says_why(gpu):
    with pytest.raises(UserError, match=r"\(CUDA error: no kernel image is available\): see"):
        engine.start_engine(gpu(no_kernels), Runtime.CUDA_FLOAT32)


def test_training_and_fitting_avoid_a_gpu_that_cannot_convolve(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "conv2d", no_kernels)
    assert hardware.best_device() == CPU


@pytest.mark.parametrize(
    "design",
    [
        Design(),
        Design(nested=False, attention=False, multi_scale_input=False, side_outputs=False),
        Design(nested=False, slices=3, fold=(2, 4), growth=(2, 3)),
    ],
    ids=["whole", "plain", "three folded slices"],
)
@torch.no_grad()
def test_the_fused_network_matches_the_original_for_any_design(design):
    torch.manual_seed(0)
    network, image = MdanUnet(16, design), torch.rand(1, design.slices, 32, 48)
    for each in network.modules():
        if isinstance(each, torch.nn.BatchNorm2d):
            each.momentum = 1
            each.bias.normal_(0, 0.3)
    network(image)
    fused = FloatNetwork(network, CPU, torch.float32)(image)
    for found, exact in zip(fused, network.eval()(image)[0], strict=True):
        assert found == pytest.approx(exact, abs=1e-3)


def test_a_tall_detachment_is_not_cut_off_by_the_band(segmenter, phantom):
    bscan = np.pad(phantom.volume.bscans[4, :, 60:200], ((200, 0), (0, 0)), "reflect")
    bscan[:200] = np.resize(bscan[200:250], (200, 140))
    true = phantom.surfaces[4, :, 60:200] + 200
    lift = (170 * np.exp(-(((np.arange(140) - 70) / 35) ** 2))).round().astype(int)
    for column, (rows, floor) in enumerate(zip(lift, true[BM - 1].astype(int), strict=True)):
        raised = 0.6 * bscan[rows:floor, column] + 6 if rows > 60 else bscan[rows:floor, column]
        bscan[:floor, column] = np.concatenate([raised, bscan[:rows, column]])
    heights, run = [], segmenter.bands.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ai.segmentation.band._ABOVE", -45)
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
    runner = BandRunner(short_of_memory, CPU, load_network(SHIPPED_SEGMENTER)[0])
    runner._batch_size = lambda _: 8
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
        BandRunner(no_memory, CPU, MdanUnet(2)).run([np.zeros((1, 16, 16), np.float32)])


def test_a_rerun_takes_the_results_own_runtime_or_else_the_fastest():
    for recorded, chosen in (("cpu float32", "cpu float32"), ("cpu int8", AVAILABLE[0])):
        assert _analyzer(SHIPPED_SEGMENTER, SHIPPED_CLASSIFIER, recorded).models.runtime == chosen


def test_format_1_models_reproduce_their_stored_findings():
    """`findings.json` was written by the release that wrote the models, in float32."""
    eye = make_phantom((25, 224, 128), cyst=True).volume
    analyzer = Analyzer(FORMAT_1 / "segmenter", FORMAT_1, Runtime.CPU_FLOAT32)
    found = analyzer.analyze(replace(eye, bscans=eye.bscans[6:19, :, 28:100])).findings
    then = json.loads((FORMAT_1 / "findings.json").read_text())
    for layer, zones in then["thickness_um"].items():
        assert {k: found.thickness_um[layer][k] for k in zones} == pytest.approx(zones, abs=0.11)
    assert found.fluid_nl == pytest.approx(then["fluid_nl"], abs=0.21)
    assert found.cautions == then["cautions"]


def test_a_format_1_folder_is_still_checked_against_its_card(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "segmenter", tmp_path / "model")
    (folder / "ranges.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"ranges\.safetensors does not match the hash"):
        load_segmenter(folder)
