"""Run the network over the bands that hold the retina, and decode them where it ran."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.anatomy import REGIONS
from ai.inference.engine import Engine
from ai.network.mdan_unet import STRIDE
from ai.segmentation.surfaces import decode

# Both are estimates: neither has been measured on a GPU.
_MOST_AT_ONCE = 16
_BYTES_PER_PIXEL = 100  # times the network's width: its peak in float32


class Decoded(NamedTuple):
    """In one band's rows."""

    surfaces: NDArray[np.float32]
    confidence: NDArray[np.float32]
    doubt: NDArray[np.float32]
    fluid_p: NDArray[np.float32] | None  # (fluids, rows, columns); None if there is no fluid


class BandRunner:
    def __init__(self, engine: Engine, device: torch.device, width: int) -> None:
        self.engine, self._device, self._width = engine, device, width

    def run(self, bands: Sequence[NDArray[np.float32]]) -> list[Decoded]:
        """They are equally wide. None is padded to fit another, since attention would see that."""
        by_height: dict[int, list[int]] = {}
        for n, band in enumerate(bands):
            by_height.setdefault(band.shape[1] + -band.shape[1] % STRIDE, []).append(n)
        found: dict[int, Decoded] = {}
        for rows, waiting in by_height.items():
            most = self._fitting(rows * bands[0].shape[2])
            while waiting:
                # A power of two, since cuDNN plans anew for each size.
                batch = waiting[: 1 << min(most, len(waiting)).bit_length() - 1]
                try:
                    found.update(zip(batch, self._run([bands[n] for n in batch]), strict=True))
                    del waiting[: len(batch)]
                except torch.OutOfMemoryError:  # another process may have taken some
                    if not (most := len(batch) // 2):
                        raise
        return [found[n] for n in range(len(bands))]

    def _fitting(self, pixels: int) -> int:
        if self._device.type == "cpu":
            return 1  # which stays in the cache
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        return max(1, min(_MOST_AT_ONCE, free // (2 * _BYTES_PER_PIXEL * self._width * pixels)))

    @torch.inference_mode()
    def _run(self, bands: list[NDArray[np.float32]]) -> list[Decoded]:
        heights, columns = [band.shape[1] for band in bands], bands[0].shape[2]
        logits = self.engine(torch.from_numpy(np.stack([*map(padded, bands)])).to(self._device))
        logits = logits[:, :, : max(heights), :columns].permute(1, 2, 0, 3)
        _end_at(logits, heights)
        # Columns are decoded one by one, so a batch is one wide image.
        found = decode(logits[:REGIONS].contiguous().flatten(2).log_softmax(0))
        surfaces, confidence, doubt = (
            np.split(each.numpy(force=True), len(bands), -1) for each in found
        )
        fluid = _fluid(logits[REGIONS:])
        return [
            Decoded(
                surfaces[n].clip(None, rows - 0.5),
                confidence[n],
                doubt[n],
                fluid[n][:, :rows] if n in fluid else None,
            )
            for n, rows in enumerate(heights)
        ]


def padded(band: NDArray[np.float32]) -> NDArray[np.float32]:
    _, rows, columns = band.shape
    return np.pad(band, [(0, 0), (0, -rows % STRIDE), (0, -columns % STRIDE)], "edge")


def _end_at(logits: Tensor, heights: list[int]) -> None:
    """The rows that pad a band are made dry choroid, for certain."""
    if min(heights) < max(heights):
        certain = torch.full((len(logits), 1, 1, 1), -1e4, device=logits.device)
        certain[REGIONS - 1 : REGIONS + 1] = 0
        is_padding = torch.arange(max(heights))[:, None] >= torch.tensor(heights)
        logits.copy_(torch.where(is_padding[..., None].to(logits.device), certain, logits))


def _fluid(logits: Tensor) -> dict[int, NDArray[np.float32]]:
    """Only of the B-scans where some fluid is likelier than none."""
    wet = (logits[1:].amax(0) > logits[0]).any(0).any(1).nonzero()[:, 0].tolist()
    p = logits[:, :, wet].softmax(0)[1:].permute(2, 0, 1, 3).contiguous()
    return dict(zip(wet, p.numpy(force=True), strict=True))
