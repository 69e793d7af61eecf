"""Build an inference engine on the fastest runtime. A GPU must first agree with the CPU."""

import logging
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ai.core.errors import UserError
from ai.inference.runtime import Runtime
from ai.network.hardware import has_bfloat16, one_thread
from ai.network.mdan_unet import Logits, MdanUnet

logger = logging.getLogger(__name__)

_TENSOR_CORES = (7, 0)  # the first CUDA compute capability that has them
_TEST_SHAPE = (128, 128)
_MAX_DISAGREEMENT = 0.01  # the share of probability that moves to other classes, on average


def fuse_batch_norm(network: MdanUnet) -> MdanUnet:
    """Return a frozen CPU copy of the network, with each batch norm fused into its convolution."""
    copy = deepcopy(network).cpu().eval()
    for unit in list(copy.modules()):
        if isinstance(unit, nn.Sequential) and isinstance(norm := unit[1], nn.BatchNorm2d):
            assert isinstance(unit[0], nn.Conv2d)
            unit[0], unit[1] = fuse_conv_bn_eval(unit[0], norm), nn.Identity()
    return copy.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


class FloatNetwork:
    """An inference engine: a fused copy of the network, on one device and in one precision."""

    @one_thread()
    def __init__(self, network: MdanUnet, device: torch.device, precision: torch.dtype) -> None:
        self._network, self._device, self._precision = (
            fuse_batch_norm(network).to(device),
            device,
            precision,
        )
        attention, self._network.attention = self._network.attention, nn.Identity()
        self._network.to(precision).add_module("attention", _InFloat32(attention))

    def __call__(self, images: Tensor) -> Logits:
        logits: Logits = self._network(images.to(self._device, self._precision))[0]
        return logits


class _InFloat32(nn.Module):
    """Runs the attention in float32, since its sums over a whole B-scan can overflow float16."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        attended: Tensor = self.inner(x.float())
        return attended.to(x.dtype, memory_format=torch.channels_last)


def available_runtimes() -> list[Runtime]:
    """List the runtimes that this machine supports, fastest first."""
    return [runtime for runtime in Runtime if _can_run(runtime)]


def start_engine(network: MdanUnet, wanted: Runtime | None) -> tuple[Runtime, FloatNetwork]:
    """Build an engine on the wanted runtime, or else on the fastest that passes its self-test."""
    if wanted and not _can_run(wanted):
        raise UserError(
            f"This machine cannot run '{wanted}'. Set models.runtime to one of: "
            f"{', '.join(available_runtimes())}."
        )
    *others, last = [wanted] if wanted else available_runtimes()
    for runtime in others:
        try:
            return runtime, build_checked_engine(network, runtime)
        except UserError as error:
            logger.warning("%s A slower runtime is used.", error)
    return last, build_checked_engine(network, last)


def build_checked_engine(network: MdanUnet, runtime: Runtime) -> FloatNetwork:
    """Build an engine. On a GPU, run a self-test, and raise UserError if it fails.

    The self-test also fails if the GPU's output differs from the CPU's.
    """
    if runtime.device == "cpu":
        return _engine(network, runtime)
    try:
        engine = _engine(network, runtime)
        disagreement = _disagreement(engine, network)
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        raise UserError(
            f"The GPU fails in '{runtime}' ({first_line}): see nvidia-smi, and install a build of "
            "torch that supports this GPU."
        ) from None
    if not disagreement <= _MAX_DISAGREEMENT:  # also true of NaN
        raise UserError(f"The GPU disagrees with the CPU in '{runtime}': check its driver.")
    return engine


def _can_run(runtime: Runtime) -> bool:
    match runtime:
        case Runtime.CUDA_FLOAT16:
            return torch.cuda.is_available() and torch.cuda.get_device_capability() >= _TENSOR_CORES
        case Runtime.CUDA_FLOAT32:
            return torch.cuda.is_available()
        case Runtime.CPU_BFLOAT16:
            return has_bfloat16(torch.device("cpu"))
    return True


def _engine(network: MdanUnet, runtime: Runtime) -> FloatNetwork:
    return FloatNetwork(network, torch.device(runtime.device), getattr(torch, runtime.precision))


@torch.inference_mode()
def _disagreement(engine: FloatNetwork, network: MdanUnet) -> float:
    """The mean total variation distance between an engine's output and that of CPU float32.

    The input is two noisy images with a retina's bright and dark bands. Of the region and the fluid
    outputs, the worse one counts.
    """
    rows, columns = network.design.input_shape(*_TEST_SHAPE)
    bands = torch.tensor([0, 0, 0, 0.9, 0.5, 0.6, 0.3, 0.5, 0.2, 0.2, 0.8, 1, 0.5, 0.3, 0.2, 0.1])
    shape = 2, network.design.slices, rows, columns
    images = 0.05 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    images += bands[torch.arange(rows) * len(bands) // rows, None]
    pairs = zip(engine(images), _engine(network, Runtime.CPU_FLOAT32)(images), strict=True)
    moved = [(got.cpu().softmax(1) - exact.softmax(1)).abs().sum(1) / 2 for got, exact in pairs]
    return torch.stack([each.mean() for each in moved]).max().item()
