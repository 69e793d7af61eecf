"""Choose a runtime by what the machine and the model can do."""

from collections.abc import Callable

import torch
from torch import Tensor

from ai.errors import UserError
from ai.inference.floating import FloatNetwork
from ai.inference.integer import IntegerNetwork, Ranges
from ai.inference.runtime import Runtime
from ai.network.hardware import has_bfloat16
from ai.network.mdan_unet import MdanUnet

Engine = Callable[[Tensor], Tensor]  # (B-scans, slices, rows, columns) to their logits, in float32

_TENSOR_CORES = (7, 0)


def available(*, is_calibrated: bool) -> list[Runtime]:
    """The fastest first."""
    has_gpu = torch.cuda.is_available()
    can = {
        Runtime.CUDA_FLOAT16: has_gpu and torch.cuda.get_device_capability() >= _TENSOR_CORES,
        Runtime.CUDA_FLOAT32: has_gpu,
        Runtime.CPU_INT8: is_calibrated and torch.cpu.get_capabilities().get("avx2"),
        Runtime.CPU_BFLOAT16: has_bfloat16(torch.device("cpu")),
        Runtime.CPU_FLOAT32: True,
    }
    return [runtime for runtime in Runtime if can[runtime]]


def choose(wanted: Runtime | None, *, is_calibrated: bool) -> Runtime:
    possible = available(is_calibrated=is_calibrated)
    if wanted and wanted not in possible:
        raise UserError(
            f"The runtime '{wanted}' is not to be had with this machine and model, only: "
            f"{', '.join(possible)}."
        )
    return wanted or possible[0]


def make_engine(network: MdanUnet, runtime: Runtime, ranges: Ranges | None) -> Engine:
    if runtime == Runtime.CPU_INT8:
        assert ranges is not None
        return IntegerNetwork(network, ranges)
    return FloatNetwork(network, torch.device(runtime.device), getattr(torch, runtime.precision))
