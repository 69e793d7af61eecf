"""Run the network on bands in batches, and decode its output on the same device."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.network.design import Design
from ai.network.mdan_unet import Logits, MdanUnet
from ai.segmentation.pixel_budget import PixelBudget
from ai.segmentation.prepare import resample
from ai.segmentation.surfaces import decode

POSSIBLE_P = 0.2  # at a higher probability than this, a fluid is not ruled out
# This many take 330 MB, and all CPU threads share them. A band of 12 x 3 mm has half as many.
MAX_BAND_PIXELS = 1_500_000
_OVERLAP = 64  # columns of context on each side of a tile
# The next three size a GPU's batches. They are estimates: none has been measured on a GPU.
_MAX_BATCH = 16
_BYTES_PER_CELL = 100  # times the network's width, this is its peak memory in float32
_BYTES_PER_PIXEL = 200  # for the logits and their decoding

Engine = Callable[[Tensor], Logits]  # takes (B-scans, slices, rows, columns)


class DecodedBand(NamedTuple):
    """The surfaces, confidence and fluid probabilities of one band, in the band's rows."""

    surfaces: NDArray[np.float32]
    confidence: NDArray[np.float32]  # (2, columns): in the layers, and in the retina's extent
    doubt: NDArray[np.float32]
    fluid_p: NDArray[np.float32] | None  # (fluids, rows, columns); None if none is possible


class BandRunner:
    """Runs an inference engine on bands, in batches that fit the device's memory."""

    def __init__(self, engine: Engine, device: torch.device, network: MdanUnet) -> None:
        self.engine, self._device, self._design = engine, device, network.design
        self._budget = PixelBudget(MAX_BAND_PIXELS)
        rows, columns = network.design.fold
        self._pixel_bytes = _BYTES_PER_PIXEL + _BYTES_PER_CELL * network.width // (rows * columns)

    def run(self, bands: Sequence[NDArray[np.float32]]) -> list[DecodedBand]:
        """Run the network on equally wide bands, and return the decoded output in their order.

        Bands are batched by height, since padding one to fit another would change the attention.
        """
        by_height: dict[int, list[int]] = {}
        for n, band in enumerate(bands):
            by_height.setdefault(self._design.input_shape(*band.shape[1:])[0], []).append(n)
        decoded: dict[int, DecodedBand] = {}
        for rows, pending in by_height.items():
            if rows * bands[0].shape[2] > MAX_BAND_PIXELS:
                decoded.update((n, self._run_tiles(bands[n], rows)) for n in pending)
                continue
            limit = self._batch_size(rows * bands[0].shape[2])
            while pending:
                # The batch size is a power of two, since cuDNN plans anew for each size.
                batch = pending[: 1 << min(limit, len(pending)).bit_length() - 1]
                try:
                    decoded.update(zip(batch, self._run([bands[n] for n in batch]), strict=True))
                    del pending[: len(batch)]
                except torch.OutOfMemoryError:  # another process may have taken GPU memory
                    if not (limit := len(batch) // 2):
                        raise
        return [decoded[n] for n in range(len(bands))]

    def _run_tiles(self, band: NDArray[np.float32], rows: int) -> DecodedBand:
        """Run a band that is too large for one pass in overlapping tiles, side by side."""
        width, fluid_p, lines = max(1, MAX_BAND_PIXELS // rows), None, []
        overlap = min(_OVERLAP, width // 4)
        for start in range(0, band.shape[2], step := width - 2 * overlap):
            left = min(start, overlap)
            (tile,) = self._run([band[..., start - left : start + step + overlap]])
            own = slice(left, left + step)
            lines.append([each[:, own] for each in (tile.surfaces, tile.confidence, tile.doubt)])
            if tile.fluid_p is not None:
                if fluid_p is None:
                    fluid_p = np.zeros((len(tile.fluid_p), *band.shape[1:]), np.float32)
                fluid_p[..., start : start + step] = tile.fluid_p[..., own]
        surfaces, confidence, doubt = map(np.hstack, zip(*lines, strict=True))
        return DecodedBand(surfaces, confidence, doubt, fluid_p)

    def _batch_size(self, pixels: int) -> int:
        """The number of bands of this many pixels to run in one batch."""
        if self._device.type == "cpu":
            return 1  # one band stays in the CPU's cache
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        return max(1, min(_MAX_BATCH, free // (2 * self._pixel_bytes * pixels)))

    def _run(self, bands: list[NDArray[np.float32]]) -> list[DecodedBand]:
        with self._budget.reserve(sum(band[0].size for band in bands)):
            return self._infer_and_decode(bands)

    @torch.inference_mode()
    def _infer_and_decode(self, bands: list[NDArray[np.float32]]) -> list[DecodedBand]:
        heights, columns = [band.shape[1] for band in bands], bands[0].shape[2]
        images = np.stack([pad_band(band, self._design) for band in bands])
        logits, step = self.engine(torch.from_numpy(images)), self._design.fold[1]
        regions = logits.regions[:, :, : max(heights), : -(-columns // step)].permute(1, 2, 0, 3)
        fluids = logits.fluids[:, :, : max(heights), :columns].permute(1, 2, 0, 3)
        _mask_padding(regions, heights, -1)  # as choroid
        _mask_padding(fluids, heights, 0)  # as dry
        # Columns are decoded independently, so the batch is decoded as one wide image.
        decoded = decode(regions.contiguous().flatten(2).log_softmax(0))
        surfaces, confidence, doubt = (
            [
                resample(part, (len(part), part.shape[1] * step))[:, :columns]
                for part in np.split(each.numpy(force=True), len(bands), -1)
            ]
            for each in decoded
        )
        fluid = _fluid_p(fluids)
        return [
            DecodedBand(
                surfaces[n].clip(None, rows - 0.5),
                confidence[n],
                doubt[n],
                fluid[n][:, :rows] if n in fluid else None,
            )
            for n, rows in enumerate(heights)
        ]


def pad_band(band: NDArray[np.float32], design: Design) -> NDArray[np.float32]:
    """Pad a band's bottom and right, by repeating its edge, to a shape that the network takes."""
    rows, columns = np.subtract(design.input_shape(*band.shape[1:]), band.shape[1:])
    return np.pad(band, [(0, 0), (0, rows), (0, columns)], "edge") if rows or columns else band


def _mask_padding(logits: Tensor, heights: list[int], label: int) -> None:
    """Make `label` certain in the padding below each band of (classes, rows, bands, columns)."""
    if min(heights) < max(heights):
        certain = torch.full((len(logits), 1, 1, 1), -1e4, device=logits.device)
        certain[label] = 0
        is_padding = torch.arange(max(heights))[:, None] >= torch.tensor(heights)
        logits.copy_(torch.where(is_padding[..., None].to(logits.device), certain, logits))


def _fluid_p(logits: Tensor) -> dict[int, NDArray[np.float32]]:
    """The fluid probabilities by band index, for only the bands where some fluid is possible."""
    log_odds = (logits[1:].amax(0) - logits[0]).amax((0, 2))
    wet = (log_odds > math.log(POSSIBLE_P / (1 - POSSIBLE_P))).nonzero()[:, 0].tolist()
    p = logits[:, :, wet].softmax(0)[1:].permute(2, 0, 1, 3).contiguous()
    return dict(zip(wet, p.numpy(force=True), strict=True))
