"""Run the network over the bands that hold the retina, and decode them where it ran."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.network.design import Design
from ai.network.mdan_unet import Logits, MdanUnet
from ai.segmentation.prepare import resample
from ai.segmentation.surfaces import decode

POSSIBLE_P = 0.2  # the probability from which a fluid is not ruled out
# These are estimates: none has been measured on a GPU.
_MOST_AT_ONCE = 16
_BYTES_PER_CELL = 100  # times the network's width: its peak in float32
_BYTES_PER_PIXEL = 200  # of the logits and their decoding

Engine = Callable[[Tensor], Logits]  # of (B-scans, slices, rows, columns)


class Decoded(NamedTuple):
    """In one band's rows."""

    surfaces: NDArray[np.float32]
    confidence: NDArray[np.float32]  # (2, columns): in the layers, and in the retina's extent
    doubt: NDArray[np.float32]
    fluid_p: NDArray[np.float32] | None  # (fluids, rows, columns); None if none is possible


class BandRunner:
    def __init__(self, engine: Engine, device: torch.device, network: MdanUnet) -> None:
        self.engine, self._device, self._design = engine, device, network.design
        rows, columns = network.design.fold
        self._pixel_bytes = _BYTES_PER_PIXEL + _BYTES_PER_CELL * network.width // (rows * columns)

    def run(self, bands: Sequence[NDArray[np.float32]]) -> list[Decoded]:
        """They are equally wide. None is padded to fit another, since attention would see that."""
        by_height: dict[int, list[int]] = {}
        for n, band in enumerate(bands):
            by_height.setdefault(self._design.input_shape(*band.shape[1:])[0], []).append(n)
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
        return max(1, min(_MOST_AT_ONCE, free // (2 * self._pixel_bytes * pixels)))

    @torch.inference_mode()
    def _run(self, bands: list[NDArray[np.float32]]) -> list[Decoded]:
        heights, columns = [band.shape[1] for band in bands], bands[0].shape[2]
        images = np.stack([padded(band, self._design) for band in bands])
        logits, step = self.engine(torch.from_numpy(images)), self._design.fold[1]
        regions = logits.regions[:, :, : max(heights), : -(-columns // step)].permute(1, 2, 0, 3)
        fluids = logits.fluids[:, :, : max(heights), :columns].permute(1, 2, 0, 3)
        _end_at(regions, heights, -1)  # the rows that pad a band are choroid,
        _end_at(fluids, heights, 0)  # and dry
        # Columns are decoded one by one, so a batch is one wide image.
        found = decode(regions.contiguous().flatten(2).log_softmax(0))
        surfaces, confidence, doubt = (
            [
                resample(part, (len(part), part.shape[1] * step))[:, :columns]
                for part in np.split(each.numpy(force=True), len(bands), -1)
            ]
            for each in found
        )
        fluid = _fluid(fluids)
        return [
            Decoded(
                surfaces[n].clip(None, rows - 0.5),
                confidence[n],
                doubt[n],
                fluid[n][:, :rows] if n in fluid else None,
            )
            for n, rows in enumerate(heights)
        ]


def padded(band: NDArray[np.float32], design: Design) -> NDArray[np.float32]:
    rows, columns = np.subtract(design.input_shape(*band.shape[1:]), band.shape[1:])
    return np.pad(band, [(0, 0), (0, rows), (0, columns)], "edge") if rows or columns else band


def _end_at(logits: Tensor, heights: list[int], label: int) -> None:
    """Make one class certain in the rows below each band of (classes, rows, bands, columns)."""
    if min(heights) < max(heights):
        certain = torch.full((len(logits), 1, 1, 1), -1e4, device=logits.device)
        certain[label] = 0
        is_padding = torch.arange(max(heights))[:, None] >= torch.tensor(heights)
        logits.copy_(torch.where(is_padding[..., None].to(logits.device), certain, logits))


def _fluid(logits: Tensor) -> dict[int, NDArray[np.float32]]:
    """Only of the B-scans where some fluid may be possible."""
    log_odds = (logits[1:].amax(0) - logits[0]).amax((0, 2))
    wet = (log_odds > math.log(POSSIBLE_P / (1 - POSSIBLE_P))).nonzero()[:, 0].tolist()
    p = logits[:, :, wet].softmax(0)[1:].permute(2, 0, 1, 3).contiguous()
    return dict(zip(wet, p.numpy(force=True), strict=True))
