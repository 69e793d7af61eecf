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
    return [runtime for runtime in Runtime if _can_run(runtime, is_calibrated)]


def choose(wanted: Runtime | None, *, is_calibrated: bool) -> Runtime:
    if wanted and not _can_run(wanted, is_calibrated):
        raise UserError(
            f"The runtime '{wanted}' is not to be had with this machine and model, only: "
            f"{', '.join(available(is_calibrated=is_calibrated))}."
        )
    return wanted or available(is_calibrated=is_calibrated)[0]


def _can_run(runtime: Runtime, is_calibrated: bool) -> bool:
    match runtime:
        case Runtime.CUDA_FLOAT16:
            return torch.cuda.is_available() and torch.cuda.get_device_capability() >= _TENSOR_CORES
        case Runtime.CUDA_FLOAT32:
            return torch.cuda.is_available()
        case Runtime.CPU_INT8:
            return is_calibrated and bool(torch.cpu.get_capabilities().get("avx2"))
        case Runtime.CPU_BFLOAT16:
            return has_bfloat16(torch.device("cpu"))
    return True


def make_engine(network: MdanUnet, runtime: Runtime, ranges: Ranges | None) -> Engine:
    if runtime == Runtime.CPU_INT8:
        assert ranges is not None
        return IntegerNetwork(network, ranges)
    return FloatNetwork(network, torch.device(runtime.device), getattr(torch, runtime.precision))
