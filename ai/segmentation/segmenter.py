"""Run the network over B-scans."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ai.anatomy import BM, ILM, ISE_OS, ISM_ISE, OPL_ONL, REGIONS
from ai.network.hardware import best_device, has_bfloat16, mixed_precision
from ai.network.mdan_unet import STRIDE, MdanUnet
from ai.segmentation.prepare import resample, resample_surfaces
from ai.segmentation.result import Segmentation
from ai.segmentation.signal import signal_db
from ai.segmentation.smoothing import smooth
from ai.segmentation.specks import drop_specks
from ai.segmentation.surfaces import decode, doubt_of, dropped_by
from ai.segmentation.view import View, look

_BAND_CLEARANCE = 10  # rows between the retina and the band's edge, or it is widened
_WIDEN_BY = 64  # rows; not at once to the whole frame, whose empty depths can pass for retina
_FRAME_CLEARANCE = 2  # rows of vitreous and choroid that must be seen to trust a column
# The surfaces between which IRF, SRF and PED can lie.
_FLUID_LIMITS = ((ILM, ISE_OS), (OPL_ONL, BM), (ISM_ISE, BM))


class _Pass(NamedTuple):
    """One run of the network, in its own pixels."""

    surfaces: NDArray[np.float32]
    fluid_p: NDArray[np.float32]
    confidence: NDArray[np.float32]
    dropped: NDArray[np.float32]


class Segmenter:
    def __init__(self, network: MdanUnet, *, has_layers: bool = True) -> None:
        self.device, self.has_layers = best_device(), has_layers
        self.network = network.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    @property
    def runtime(self) -> str:
        return f"{self.device.type} {'bfloat16' if has_bfloat16(self.device) else 'float32'}"

    def segment(
        self,
        stack: NDArray[Any],
        axial_mm: float,
        lateral_mm: float,
        only: Iterable[int] | None = None,
    ) -> Segmentation:
        """Segment a stack of adjacent B-scans, or `only` some of them."""
        found = (
            self._segment_one(look(self.network, stack, n, axial_mm, lateral_mm), stack.shape[1:])
            for n in (range(len(stack)) if only is None else only)
        )
        surfaces, fluid, confidence, intact, signal = map(np.stack, zip(*found, strict=True))
        drop_specks(fluid, axial_mm, lateral_mm, adjacent=only is None)
        return Segmentation(surfaces, fluid, confidence, intact, signal, self.has_layers)

    def _segment_one(self, view: View, shape: tuple[int, int]) -> tuple[NDArray[Any], ...]:
        """One B-scan's part of each array in a Segmentation."""
        prepared = view.middle
        band, wider = None, prepared.band
        while wider != band:
            band = wider
            surfaces, fluid_p, confidence, dropped = self._run(view, band)
            wider = _widened(band, surfaces[:, confidence > 0.5], len(prepared.image))
        intact = (dropped == 0) & _is_in_frame(surfaces, prepared.imaged)
        signal = signal_db(prepared, surfaces, fluid_p.max(0) > 0.5)
        # Over a membrane that fell to the sclera, the choroid's vessels would pass for fluid.
        limits = np.minimum(surfaces, surfaces[BM] - dropped.clip(0))
        limits = resample_surfaces(limits, prepared.image.shape, shape)
        surfaces = resample_surfaces(surfaces, prepared.image.shape, shape)
        return (
            surfaces,
            _fluid_labels(fluid_p, limits if self.has_layers else None, shape),
            resample(confidence[None], (1, shape[1]))[0],
            resample(intact[None], (1, shape[1]))[0] > 0.5,
            resample(signal[None], (1, shape[1]))[0],
        )

    @torch.inference_mode()
    def _run(self, view: View, band: slice) -> _Pass:
        logits = self._logits(torch.from_numpy(view.slices[:, band]).to(self.device))
        log_p = logits[:REGIONS].log_softmax(0)
        surfaces, confidence = decode(log_p)
        fluid_p = np.zeros((len(_FLUID_LIMITS), *view.slices.shape[1:]), np.float32)
        fluid_p[:, band] = logits[REGIONS:].softmax(0)[1:].cpu().numpy()
        # A median along the B-scan removes single stray columns and keeps the surfaces in order.
        rows = ndimage.median_filter(surfaces.cpu().numpy(), (1, 7), mode="nearest")
        smoothed = smooth(rows, doubt_of(log_p, surfaces).cpu().numpy()) + np.float32(band.start)
        return _Pass(smoothed, fluid_p, confidence.cpu().numpy(), dropped_by(rows[BM]))

    def _logits(self, image: Tensor) -> Tensor:
        _, rows, columns = image.shape
        padding = (0, -columns % STRIDE, 0, -rows % STRIDE)
        padded = torch.nn.functional.pad(image[None], padding, mode="replicate")
        with mixed_precision(self.device):
            logits: Tensor = self.network(padded)[0]
        return logits[0, :, :rows, :columns].contiguous()


def _widened(band: slice, surfaces: NDArray[np.float32], rows: int) -> slice:
    """Wider on each side where it may have cut off some retina."""
    top = (surfaces[ILM] < band.start + _BAND_CLEARANCE).sum() >= 8
    bottom = (surfaces[BM] > band.stop - _BAND_CLEARANCE).sum() >= 8
    return slice(max(0, band.start - _WIDEN_BY * top), min(rows, band.stop + _WIDEN_BY * bottom))


def _is_in_frame(surfaces: NDArray[np.float32], imaged: NDArray[np.bool_]) -> NDArray[np.bool_]:
    first, last = imaged.argmax(0), len(imaged) - 1 - imaged[::-1].argmax(0)
    clear = (surfaces[ILM] >= first + _FRAME_CLEARANCE) & (surfaces[BM] <= last - _FRAME_CLEARANCE)
    return np.asarray(clear & imaged.any(0))


def _fluid_labels(
    fluid_p: NDArray[np.float32], surfaces: NDArray[np.float32] | None, shape: tuple[int, int]
) -> NDArray[np.uint8]:
    labels = np.zeros(shape, np.uint8)
    rows = np.arange(shape[0])[:, None] + 0.5
    for label, (p, (top, bottom)) in enumerate(zip(fluid_p, _FLUID_LIMITS, strict=True), 1):
        if p.max() > 0.5:
            allowed = surfaces is None or (rows > surfaces[top]) & (rows <= surfaces[bottom])
            labels[(resample(p, shape) > 0.5) & allowed] = label
    return labels
