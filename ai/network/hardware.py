"""Where, and in what precision, the network runs."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_MOST_THREADS = 8


def best_device() -> torch.device:
    """The GPU, if there is one that works."""
    return torch.device("cuda" if torch.cuda.is_available() and not gpu_fault() else "cpu")


def gpu_fault() -> str | None:
    """Why a small convolution fails on the GPU, or None if it runs.

    It fails on a GPU that this build of torch has no kernels for, and in a process whose CUDA
    context an earlier error has broken.
    """
    try:
        ones = torch.ones(1, 1, 3, 3, device="cuda")
        torch.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        return str(error).partition("\n")[0]
    return None


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def core_pool() -> ThreadPoolExecutor:
    """A thread for each core that torch may use. None of them starts threads of its own."""
    return _pool(min(torch.get_num_threads(), _MOST_THREADS))


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    """The threads last, since oneDNN keeps its kernels for each thread."""
    return ThreadPoolExecutor(count, initializer=_start_thread)


def _start_thread() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # which tiny probabilities make, and which are slow
