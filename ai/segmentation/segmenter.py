"""Run the network over B-scans."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ai.anatomy import BM, ILM, ISE_OS, ISM_ISE, OPL_ONL, REGIONS
from ai.network.hardware import best_device, has_bfloat16, mixed_precision
from ai.network.mdan_unet import STRIDE, MdanUnet
from ai.segmentation.prepare import Prepared, prepare, resample, resample_surfaces
from ai.segmentation.result import Segmentation
from ai.segmentation.surfaces import decode, is_level

_BAND_CLEARANCE = 10  # rows between the retina and the band's edge, or the whole frame is run
_FRAME_CLEARANCE = 2  # rows of vitreous and choroid that must be seen to trust a column
# The surfaces between which IRF, SRF and PED can lie.
_FLUID_LIMITS = ((ILM, ISE_OS), (OPL_ONL, BM), (ISM_ISE, BM))


class Segmenter:
    def __init__(self, network: MdanUnet) -> None:
        self.device = best_device()
        self.network = network.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    @property
    def runtime(self) -> str:
        return f"{self.device.type} {'bfloat16' if has_bfloat16(self.device) else 'float32'}"

    def segment(
        self, bscans: Iterable[NDArray[Any]], axial_mm: float, lateral_mm: float
    ) -> Segmentation:
        found = (self._segment_one(bscan, axial_mm, lateral_mm) for bscan in bscans)
        surfaces, fluid, confidence = zip(*found, strict=True)
        return Segmentation(np.stack(surfaces), np.stack(fluid), np.stack(confidence))

    def _segment_one(
        self, bscan: NDArray[Any], axial_mm: float, lateral_mm: float
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8], NDArray[np.float32]]:
        prepared = prepare(bscan, axial_mm, lateral_mm)
        surfaces, fluid_p, confidence = self._run(prepared, prepared.band)
        if _crowds_band(surfaces, confidence, prepared):
            surfaces, fluid_p, confidence = self._run(prepared, slice(0, len(prepared.image)))
        confidence = confidence * _is_in_frame(surfaces, prepared.imaged) * is_level(surfaces[BM])
        surfaces = resample_surfaces(surfaces, prepared.image.shape, bscan.shape)
        return (
            surfaces,
            _fluid_labels(fluid_p, surfaces, bscan.shape),
            resample(confidence[None], (1, bscan.shape[1]))[0],
        )

    @torch.inference_mode()
    def _run(
        self, prepared: Prepared, band: slice
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
        logits = self._logits(torch.from_numpy(prepared.image[band]).to(self.device))
        surfaces, confidence = decode(logits[:REGIONS].log_softmax(0))
        fluid_p = np.zeros((len(_FLUID_LIMITS), *prepared.image.shape), np.float32)
        fluid_p[:, band] = logits[REGIONS:].softmax(0)[1:].cpu().numpy()
        # A median along the B-scan removes single stray columns and keeps the surfaces in order.
        rows = ndimage.median_filter(surfaces.cpu().numpy(), (1, 7), mode="nearest")
        return rows + np.float32(band.start), fluid_p, confidence.cpu().numpy()

    def _logits(self, image: Tensor) -> Tensor:
        rows, columns = image.shape
        padding = (0, -columns % STRIDE, 0, -rows % STRIDE)
        padded = torch.nn.functional.pad(image[None, None], padding, mode="replicate")
        with mixed_precision(self.device):
            logits: Tensor = self.network(padded)[0]
        return logits[0, :, :rows, :columns].contiguous()


def _crowds_band(
    surfaces: NDArray[np.float32], confidence: NDArray[np.float32], prepared: Prepared
) -> bool:
    """Whether the band may have cut off some retina that the frame holds."""
    band, found = prepared.band, confidence > 0.5
    top = (surfaces[ILM] < band.start + _BAND_CLEARANCE) & (band.start > 0)
    bottom = (surfaces[BM] > band.stop - _BAND_CLEARANCE) & (band.stop < len(prepared.image))
    return bool(((top | bottom) & found).sum() >= 8)


def _is_in_frame(surfaces: NDArray[np.float32], imaged: NDArray[np.bool_]) -> NDArray[np.bool_]:
    first, last = imaged.argmax(0), len(imaged) - 1 - imaged[::-1].argmax(0)
    clear = (surfaces[ILM] >= first + _FRAME_CLEARANCE) & (surfaces[BM] <= last - _FRAME_CLEARANCE)
    return np.asarray(clear & imaged.any(0))


def _fluid_labels(
    fluid_p: NDArray[np.float32], surfaces: NDArray[np.float32], shape: tuple[int, int]
) -> NDArray[np.uint8]:
    labels = np.zeros(shape, np.uint8)
    rows = np.arange(shape[0])[:, None] + 0.5
    for label, (p, (top, bottom)) in enumerate(zip(fluid_p, _FLUID_LIMITS, strict=True), 1):
        if p.max() > 0.5:
            allowed = (rows > surfaces[top]) & (rows <= surfaces[bottom])
            labels[(resample(p, shape) > 0.5) & allowed] = label
    return labels
