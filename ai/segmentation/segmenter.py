"""Segment a stack of B-scans, on every core or on a GPU."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import BM, ILM, ISE_OS, ISM_ISE, OPL_ONL, Fluid
from ai.inference.engine import start_engine
from ai.inference.runtime import Runtime
from ai.network.hardware import thread_pool
from ai.network.mdan_unet import MdanUnet
from ai.segmentation.band import Band
from ai.segmentation.band_runner import POSSIBLE_P, BandRunner, Decoded
from ai.segmentation.network_input import NetworkInput, prepare_input
from ai.segmentation.prepare import AXIAL_MM, Prepared, resample, resample_surfaces
from ai.segmentation.result import Doubt, Segmentation
from ai.segmentation.signal import signal_db
from ai.segmentation.smoothing import smooth
from ai.segmentation.specks import drop_specks
from ai.segmentation.surfaces import dropped_near_doubt

_BAND_CLEARANCE = 10  # rows between the retina and the band's edge, or it is widened
_FRAME_CLEARANCE = 2  # rows of vitreous and choroid that must be seen to trust a column
# The surfaces between which IRF, SRF and PED can lie.
_FLUID_LIMITS = ((ILM, ISE_OS), (OPL_ONL, BM), (ISM_ISE, BM))
_GROUP_ON_GPU = 128  # B-scans that are held prepared at one time

Map = Callable[..., Iterable[Any]]


class _Pass(NamedTuple):
    """One run of the network over a band, in its own pixels and the frame's rows."""

    band: Band
    surfaces: NDArray[np.float32]
    confidence: NDArray[np.float32]
    doubt: NDArray[np.float32]
    dropped: NDArray[np.float32]
    fluid_p: NDArray[np.float32] | None  # in the band's rows


class Segmenter:
    """It keeps a copy of the network as it is now. With no runtime named, it takes the fastest."""

    def __init__(
        self,
        network: MdanUnet,
        runtime: Runtime | None = None,
        *,
        has_layers: bool = True,
        reports_doubt: bool = True,
    ) -> None:
        self.runtime, engine = start_engine(network, runtime)
        self.has_layers, self._reports_doubt, self._network = has_layers, reports_doubt, network
        self.bands = BandRunner(engine, torch.device(self.runtime.device), network)
        self._threads = thread_pool()

    def segment(
        self,
        stack: NDArray[Any],
        axial_mm: float,
        lateral_mm: float,
        only: Iterable[int] | None = None,
    ) -> Segmentation:
        """Segment a stack of adjacent B-scans, or `only` some of them."""
        chosen = list(range(len(stack)) if only is None else only)
        fluid = np.zeros((len(chosen), *stack.shape[1:]), np.uint8)
        # A core takes a B-scan from start to end. A GPU takes batches, which the cores serve.
        spread: Map = self._threads.map if len(chosen) > 1 else map
        size, over_groups, in_group = (
            (1, spread, map) if self.runtime.device == "cpu" else (_GROUP_ON_GPU, map, spread)
        )
        see = partial(prepare_input, self._network, stack, axial_mm=axial_mm, lateral_mm=lateral_mm)

        def group(at: int) -> list[tuple[NDArray[Any], ...]]:
            views = list(in_group(see, chosen[at : at + size]))
            passes = self._passes(views, in_group)
            return list(in_group(self._finish, (v.middle for v in views), passes, fluid[at:]))

        found = [each for part in over_groups(group, range(0, len(chosen), size)) for each in part]
        surfaces, confidence, intact, signal, *parts = map(np.stack, zip(*found, strict=True))
        drop_specks(fluid, axial_mm, lateral_mm, adjacent=only is None)
        doubt = Doubt(*parts) if self._reports_doubt else None
        return Segmentation(surfaces, fluid, confidence, intact, signal, doubt, self.has_layers)

    def _passes(self, views: Sequence[NetworkInput], each: Map) -> list[_Pass]:
        """Again for as long as a band may have cut off some retina."""
        bands, passes = {n: view.band for n, view in enumerate(views)}, dict[int, _Pass]()
        while bands:
            decoded = self.bands.run([band.cut(views[n].slices) for n, band in bands.items()])
            passes.update(zip(bands, each(self._smoothed, decoded, bands.values()), strict=True))
            wider = {n: _widened(passes[n], len(views[n].middle.image)) for n in bands}
            bands = {n: band for n, band in wider.items() if len(band) > len(bands[n])}
        return list(passes.values())

    def _finish(
        self, prepared: Prepared, found: _Pass, fluid: NDArray[np.uint8]
    ) -> tuple[NDArray[Any], ...]:
        """One B-scan's part of each array in a Segmentation. That of `fluid` is filled in."""
        seen, shape, surfaces = prepared.image.shape, fluid.shape, found.surfaces
        intact = (found.dropped == 0) & _is_in_frame(surfaces, prepared.imaged)
        possible_rows = np.zeros((len(Fluid), seen[1]))
        if found.fluid_p is not None:
            possible_rows = (found.fluid_p > POSSIBLE_P).sum(1)
            # Over a membrane that fell to the sclera, the choroid's vessels would pass for fluid.
            limits = np.minimum(surfaces, surfaces[BM] - found.dropped.clip(0))
            limits = resample_surfaces(limits, seen, shape)
            _label(fluid, found.fluid_p, found.band, seen, limits if self.has_layers else None)
        signal = signal_db(prepared, surfaces)
        lines = np.stack([*found.confidence, intact, signal, *possible_rows, *found.doubt])
        lines = resample(lines, (len(lines), shape[1]))
        confidence, extent, whole, signal = lines[:4]
        possible_um, doubt_um = np.split(lines[4:] * np.float32(AXIAL_MM * 1000), [len(Fluid)])
        surfaces = resample_surfaces(surfaces, seen, shape)
        return surfaces, confidence, whole > 0.5, signal, extent, doubt_um, possible_um

    def _smoothed(self, found: Decoded, band: Band) -> _Pass:
        rows = found.surfaces
        if self._network.design.fold[1] == 1:
            # A median along the B-scan removes single stray columns and keeps the order.
            rows = ndimage.median_filter(rows, (1, 7), mode="nearest")
        dropped = dropped_near_doubt(rows[BM], found.doubt[BM] * self._reports_doubt)
        surfaces = band.to_frame(smooth(rows, found.doubt))
        return _Pass(band, surfaces, found.confidence, found.doubt, dropped, found.fluid_p)


def _widened(found: _Pass, rows: int) -> Band:
    """Wider on each side where it may have cut off some retina."""
    band = found.band
    surfaces = band.from_frame(found.surfaces)[:, found.confidence[0] > 0.5]
    up = (surfaces[ILM] < _BAND_CLEARANCE).sum() >= 8
    down = (surfaces[BM] > len(band) - _BAND_CLEARANCE).sum() >= 8
    return band.widened(rows, up=up, down=down)


def _is_in_frame(surfaces: NDArray[np.float32], imaged: NDArray[np.bool_]) -> NDArray[np.bool_]:
    first, last = imaged.argmax(0), len(imaged) - 1 - imaged[::-1].argmax(0)
    clear = (surfaces[ILM] >= first + _FRAME_CLEARANCE) & (surfaces[BM] <= last - _FRAME_CLEARANCE)
    return np.asarray(clear & imaged.any(0))


def _label(
    labels: NDArray[np.uint8],
    fluid_p: NDArray[np.float32],
    band: Band,
    seen: tuple[int, ...],
    surfaces: NDArray[np.float32] | None,
) -> None:
    for label, (p, (top, bottom)) in enumerate(zip(fluid_p, _FLUID_LIMITS, strict=True), 1):
        if p.max() > 0.5:
            whole = band.paste(p, seen[0])
            rows, columns = np.divmod(
                np.flatnonzero(resample(whole, labels.shape) > 0.5), labels.shape[1]
            )
            if surfaces is not None:
                inside = (rows + 0.5 > surfaces[top, columns]) & (
                    rows + 0.5 <= surfaces[bottom, columns]
                )
                rows, columns = rows[inside], columns[inside]
            labels[rows, columns] = label
