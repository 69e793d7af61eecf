"""Segment a stack of B-scans into surfaces and fluid, on every CPU core or on a GPU."""

import math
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
from ai.segmentation.band_runner import POSSIBLE_P, BandRunner, DecodedBand
from ai.segmentation.fixed_point import STEPS_PER_DB, STEPS_PER_ROW, round_down
from ai.segmentation.network_input import NetworkInput, prepare_input
from ai.segmentation.pixel_budget import PixelBudget, return_freed_memory
from ai.segmentation.prepare import (
    AXIAL_MM,
    PreparedBscan,
    network_shape,
    resample,
    resample_surfaces,
)
from ai.segmentation.result import Doubt, Segmentation
from ai.segmentation.signal import is_lit, signal_db
from ai.segmentation.smoothing import smooth
from ai.segmentation.specks import drop_specks
from ai.segmentation.surfaces import local_step_offsets

_BAND_CLEARANCE = 10  # rows; a band is widened if the retina comes closer to its edge
_FRAME_CLEARANCE = 2  # rows of vitreous and choroid that must be seen to trust a column
# The surfaces between which IRF, SRF and PED can lie.
_FLUID_LIMITS = ((ILM, ISE_OS), (OPL_ONL, BM), (ISM_ISE, BM))
# ISE/OS to BM. It is about 28 µm in health, and over this in 99% of the validation eyes' PED.
_MIN_RAISED_UM = 37
# The prepared B-scans that are in memory at one time. A usual one has 300,000 pixels.
_GROUP_ON_GPU, _MAX_GROUP_PIXELS = 128, 40_000_000
_MAX_PIXELS_ON_CPU = 5_000_000  # enough for eight threads on B-scans of 12 x 2.3 mm
_MIN_PIXELS_TO_TRIM = 50_000_000  # after a smaller scan, keeping the reserve is worth its speed

MapFn = Callable[..., Iterable[Any]]


class _Pass(NamedTuple):
    """The result of one run of the network on a band, in network pixels and the frame's rows."""

    band: Band
    surfaces: NDArray[np.float32]
    confidence: NDArray[np.float32]
    doubt: NDArray[np.float32]
    dropped: NDArray[np.float32]  # rows by which Bruch's membrane has stepped off its line
    fluid_p: NDArray[np.float32] | None  # in the band's rows


class Segmenter:
    """Segments B-scans with a frozen copy of a network, by default on the fastest runtime."""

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
        """Segment a stack of adjacent B-scans, or those whose indices are in `only`."""
        chosen = list(range(len(stack)) if only is None else only)
        fluid = np.zeros((len(chosen), *stack.shape[1:]), np.uint8)
        # On a CPU, each thread takes one B-scan through every step. On a GPU, the network runs
        # on batches, and the threads do the steps before and after it.
        parallel: MapFn = self._threads.map if len(chosen) > 1 else map
        pixels = max(stack[0].size, math.prod(network_shape(stack.shape[1:], axial_mm, lateral_mm)))
        on_gpu = max(1, min(_GROUP_ON_GPU, _MAX_GROUP_PIXELS // pixels))
        budget = PixelBudget(_MAX_PIXELS_ON_CPU)
        size, over_groups, in_group = (
            (1, parallel, map) if self.runtime.device == "cpu" else (on_gpu, map, parallel)
        )
        # A model of card format 1 was validated with blank side columns left in.
        get = partial(prepare_input, self._network, stack, mask_sides=self._reports_doubt)
        get = partial(get, axial_mm=axial_mm, lateral_mm=lateral_mm)

        @budget.reserve(pixels)
        def group(at: int) -> list[tuple[NDArray[Any], ...]]:
            inputs = list(in_group(get, chosen[at : at + size]))
            passes = self._run_passes(inputs, in_group)
            return list(in_group(self._finish, (v.middle for v in inputs), passes, fluid[at:]))

        done = [each for part in over_groups(group, range(0, len(chosen), size)) for each in part]
        surfaces, confidence, intact, signal, *parts = map(np.stack, zip(*done, strict=True))
        del done
        if stack.size >= _MIN_PIXELS_TO_TRIM:
            return_freed_memory()
        drop_specks(fluid, axial_mm, lateral_mm, adjacent=only is None)
        doubt = Doubt(*parts) if self._reports_doubt else None
        return Segmentation(surfaces, fluid, confidence, intact, signal, doubt, self.has_layers)

    def _run_passes(self, inputs: Sequence[NetworkInput], map_fn: MapFn) -> list[_Pass]:
        """Run the network on each band, and again on a wider one while it may cut the retina."""
        bands, passes = {n: item.band for n, item in enumerate(inputs)}, dict[int, _Pass]()
        while bands:
            decoded = self.bands.run([band.cut(inputs[n].slices) for n, band in bands.items()])
            passes.update(zip(bands, map_fn(self._to_pass, decoded, bands.values()), strict=True))
            wider = {n: _wider_band(passes[n], len(inputs[n].middle.image)) for n in bands}
            bands = {n: band for n, band in wider.items() if len(band) > len(bands[n])}
        return list(passes.values())

    def _finish(
        self, prepared: PreparedBscan, run: _Pass, fluid: NDArray[np.uint8]
    ) -> tuple[NDArray[Any], ...]:
        """Convert a pass to the source's pixels, as one B-scan's part of a Segmentation.

        The fluid labels are written into `fluid`, and the other arrays are returned.
        """
        grid, shape, surfaces = prepared.image.shape, fluid.shape, run.surfaces
        intact = (run.dropped == 0) & _is_in_frame(surfaces, prepared.imaged)
        possible_rows = np.zeros((len(Fluid), grid[1]))
        if run.fluid_p is not None:
            fluid_p = _without_flat_ped(run) if self._reports_doubt else run.fluid_p
            possible_rows = (fluid_p > POSSIBLE_P).sum(1)
            # Where BM has dropped to the sclera, the choroid's vessels would be taken for fluid.
            limits = np.minimum(surfaces, surfaces[BM] - run.dropped.clip(0))
            limits = resample_surfaces(limits, grid, shape)
            fluid_p = fluid_p * is_lit(prepared) if self._reports_doubt else fluid_p
            _label_fluid(fluid, fluid_p, run.band, grid, limits if self.has_layers else None)
        signal = signal_db(prepared, surfaces)
        lines = np.stack([*run.confidence, intact, signal, *possible_rows, *run.doubt])
        lines = resample(lines, (len(lines), shape[1]))
        confidence, extent, is_intact, signal = lines[:4]
        possible_um, doubt_um = np.split(lines[4:] * np.float32(AXIAL_MM * 1000), [len(Fluid)])
        surfaces = round_down(resample_surfaces(surfaces, grid, shape), STEPS_PER_ROW)
        signal = round_down(signal, STEPS_PER_DB)
        return surfaces, confidence, is_intact > 0.5, signal, extent, doubt_um, possible_um

    def _to_pass(self, decoded: DecodedBand, band: Band) -> _Pass:
        """Smooth a band's surfaces, move them to the frame's rows, and find any steps in BM."""
        rows = decoded.surfaces
        if self._network.design.fold[1] == 1:
            # A median along the B-scan removes single stray columns and keeps the order.
            rows = ndimage.median_filter(rows, (1, 7), mode="nearest")
        dropped = local_step_offsets(rows[BM], decoded.doubt[BM] * self._reports_doubt)
        surfaces = band.to_frame(smooth(rows, decoded.doubt))
        return _Pass(band, surfaces, decoded.confidence, decoded.doubt, dropped, decoded.fluid_p)


def _wider_band(result: _Pass, rows: int) -> Band:
    """Widen a pass's band on each side where it may have cut off some retina."""
    band = result.band
    surfaces = band.from_frame(result.surfaces)[:, result.confidence[0] > 0.5]
    up = (surfaces[ILM] < _BAND_CLEARANCE).sum() >= 8
    down = (surfaces[BM] > len(band) - _BAND_CLEARANCE).sum() >= 8
    return band.widened(rows, up=up, down=down)


def _is_in_frame(surfaces: NDArray[np.float32], imaged: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each column's retina lies clear of the frame's edges and the device's padding."""
    first, last = imaged.argmax(0), len(imaged) - 1 - imaged[::-1].argmax(0)
    clear = (surfaces[ILM] >= first + _FRAME_CLEARANCE) & (surfaces[BM] <= last - _FRAME_CLEARANCE)
    return np.asarray(clear & imaged.any(0))


def _without_flat_ped(run: _Pass) -> NDArray[np.float32]:
    """The fluid probabilities, with no PED where the surfaces show that the RPE is not raised."""
    assert run.fluid_p is not None
    fluid_p, outer_um = (
        run.fluid_p.copy(),
        (run.surfaces[BM] - run.surfaces[ISE_OS]) * AXIAL_MM * 1000,
    )
    fluid_p[list(Fluid).index(Fluid.PED)] *= outer_um >= _MIN_RAISED_UM
    return fluid_p


def _label_fluid(
    labels: NDArray[np.uint8],
    fluid_p: NDArray[np.float32],
    band: Band,
    grid: tuple[int, ...],
    surfaces: NDArray[np.float32] | None,
) -> None:
    """Write each fluid's label where it is likely and, given `surfaces`, within its layers."""
    for label, (p, (top, bottom)) in enumerate(zip(fluid_p, _FLUID_LIMITS, strict=True), 1):
        if p.max() > 0.5:
            frame = band.paste(p, grid[0])
            pixels = np.flatnonzero(resample(frame, labels.shape) > 0.5)
            rows, columns = np.divmod(pixels, labels.shape[1])
            if surfaces is not None:
                edges = rows + 0.5
                inside = (edges > surfaces[top, columns]) & (edges <= surfaces[bottom, columns])
                rows, columns = rows[inside], columns[inside]
            labels[rows, columns] = label
