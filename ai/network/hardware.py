"""Choose the device, the precision and the CPU threads for torch."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

_MAX_THREADS = 8


def best_device() -> torch.device:
    """The GPU if there is one that works, or else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() and not gpu_fault() else "cpu")


def gpu_fault() -> str | None:
    """Run a small convolution on the GPU, and return its error message, or None if it works.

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
    """Whether the device has native bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocast to bfloat16 if the device supports it natively, or else do nothing."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch's work on the calling thread.

    On small tensors more threads gain nothing, and if two of them share a core, each step stalls.
    """
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def thread_pool() -> ThreadPoolExecutor:
    """The shared pool with a thread for each core that torch may use, up to `_MAX_THREADS`.

    Torch runs single-threaded inside each of them.
    """
    return _pool(min(torch.get_num_threads(), _MAX_THREADS))


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    """Create the pool once and reuse it, because oneDNN caches its kernels per thread."""
    return ThreadPoolExecutor(count, initializer=_start_thread)


def _start_thread() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # tiny probabilities produce denormals, which are slow
