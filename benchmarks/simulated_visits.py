"""Simulate another visit of a real cube: moved, swollen, thinned, shaded or noisy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.comparison.registration import Pose
from ai.core.anatomy import ILM, INL_OPL, IPL_INL, ISM_ISE, OPL_ONL, RNFL_GCL
from ai.core.volume import Volume
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina
from ai.quality.cube import SegmentedCube
from ai.segmentation.result import Readable, Segmentation

_PADDING = 255  # devices pad with white, which noise and shadows do not reach


def moved(
    volume: Volume, cube: SegmentedCube, frame: FovealFrame, pose: Pose
) -> tuple[Volume, SegmentedCube, FovealFrame]:
    """Turn and shift the retina about `frame`, and return the scan with the frame's new place.

    Each A-scan is the nearest one of the source, and keeps its segmentation.
    """
    raster, seg, shape = volume.raster, cube.segmentation, cube.readable.total.shape
    x, y = pose.to_moving(np.array(frame.positions(shape), np.float32))
    wanted = np.rint([frame.bscan + y / raster.between_mm, frame.column + x / raster.lateral_mm])
    bscan, column = (each.clip(0, n - 1).astype(int) for each, n in zip(wanted, shape, strict=True))
    inside = (bscan == wanted[0]) & (column == wanted[1])
    pixels, surfaces, fluid = (
        each[bscan, :, column].swapaxes(1, 2) for each in (volume.bscans, seg.surfaces, seg.fluid)
    )
    maps = (each[bscan, column] for each in (seg.confidence, seg.intact, seg.signal_db))
    readable = Readable(*(each[bscan, column] & inside for each in vars(cube.readable).values()))
    after = SegmentedCube(Segmentation(surfaces, fluid, *maps), readable, raster, cube.eye)
    steps = np.divide(pose.shift_mm[::-1], (raster.between_mm, raster.lateral_mm))
    return replace(volume, bscans=pixels), after, FovealFrame(raster, *(frame.center + steps))


def swollen(volume: Volume, retina: Retina) -> Volume:
    """Lift the centre by an uneven dome of about 250 µm, with cysts in the ONL."""
    distance = retina.frame.distance(retina.readable.total.shape)
    dome = np.exp(-((distance / 1.6) ** 2)) * (1 + 0.15 * _field(retina, 0.3, seed=1))
    rows = 0.25 / volume.raster.axial_mm * dome
    after, surfaces = _thickened(
        volume, retina, {RNFL_GCL: 0.1 * rows, IPL_INL: 0.2 * rows, OPL_ONL: 0.7 * rows}
    )
    depth = np.arange(volume.bscans.shape[1])[:, None]
    middle = (surfaces[:, OPL_ONL] + surfaces[:, ISM_ISE]) / 2
    half = 0.3 * rows * _field(retina, 0.1, seed=2).clip(0, 1) ** 0.5 * (dome > 0.3)
    is_cyst = abs(depth - middle[:, None]) < half[:, None]
    return replace(after, bscans=np.where(is_cyst, after.bscans // 4, after.bscans))


def thinned(volume: Volume, retina: Retina) -> Volume:
    """Take away 60% of the RNFL and 40% of the GCIPL, as severe optic atrophy does."""
    rows = np.diff(retina.segmentation.surfaces, axis=1)
    lost = {ILM: -0.6 * rows[:, ILM], RNFL_GCL: -0.4 * rows[:, RNFL_GCL]}
    return _thickened(volume, retina, lost)[0]


def shaded(volume: Volume, retina: Retina) -> Volume:
    """Halve the brightness below the INL in spots over a sixth of the scan, as exudates do."""
    below = np.arange(volume.bscans.shape[1])[:, None] > retina.segmentation.surfaces[:, [INL_OPL]]
    in_shadow = below & (_field(retina, 0.08, seed=3) > 1)[:, None] & (volume.bscans != _PADDING)
    return replace(volume, bscans=np.where(in_shadow, volume.bscans // 2, volume.bscans))


def noisy(volume: Volume, _: Retina) -> Volume:
    """Lower the signal to 60%, and add noise of 14 grey levels."""
    weak = 0.6 * volume.bscans + np.random.default_rng(4).normal(12, 14, volume.bscans.shape)
    bscans = np.where(volume.bscans == _PADDING, _PADDING, weak.clip(0, _PADDING - 1))
    return replace(volume, bscans=bscans.astype(np.uint8))


def magnified(volume: Volume, _: Retina) -> Volume:
    """State both spacings 4% too great, as another device or another focus may."""
    between_mm, lateral_mm = 1.04 * volume.raster.between_mm, 1.04 * volume.raster.lateral_mm
    return replace(
        volume, raster=replace(volume.raster, between_mm=between_mm, lateral_mm=lateral_mm)
    )


CHANGES: list[Callable[[Volume, Retina], Volume]] = [swollen, thinned, shaded, noisy, magnified]


def _field(retina: Retina, sigma_mm: float, seed: int) -> Map:
    """A smooth random map with a standard deviation of 1."""
    raster = retina.frame.raster
    noise = np.random.default_rng(seed).normal(size=retina.readable.total.shape)
    field = ndimage.gaussian_filter(
        noise, np.divide(sigma_mm, (raster.between_mm, raster.lateral_mm))
    )
    return np.asarray(field / field.std())


def _thickened(
    volume: Volume, retina: Retina, rows_below: dict[int, Map]
) -> tuple[Volume, NDArray[np.float32]]:
    """Stretch the layer below each given surface by some rows. Also return the new surfaces."""
    before, depth = retina.segmentation.surfaces, np.arange(volume.bscans.shape[1])
    after, bscans = before.copy(), np.empty_like(volume.bscans)
    for top, rows in rows_below.items():
        after[:, : top + 1] -= rows[:, None].astype(np.float32)
    for bscan, column in np.ndindex(retina.readable.total.shape):
        new, old = after[bscan, :, column], before[bscan, :, column]
        source = depth + np.interp(depth, new, old - new)
        bscans[bscan, :, column] = np.interp(source, depth, volume.bscans[bscan, :, column])
    return replace(volume, bscans=bscans), after
