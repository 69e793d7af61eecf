"""Make a crop look as if another device, or a worse day, had produced it."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from ai.anatomy import BM, ILM
from ai.training.crops import Crop


def vary(
    one_slice: NDArray[np.float32],
    crop: Crop,
    thin_choroids: float,
    washed_out: float,
    rng: np.random.Generator,
) -> NDArray[np.float32]:
    image = one_slice.astype(np.float64)
    rows, columns = image.shape
    if thin_choroids and crop.least[BM, -1].all() and rng.random() < thin_choroids:
        image = _thin_choroid(image, crop.least[BM].cumsum(0), rng)
    if washed_out and rng.random() < washed_out:
        image = _wash_out(image, crop, rng)
    if rng.random() < 0.35:  # averaged B-scans, or a finer raster that was resampled
        image = ndimage.gaussian_filter(image, (rng.uniform(0, 0.8), rng.uniform(0.3, 1.3)))
    if rng.random() < 0.3:
        image *= 1 - _vessel_shadows(crop, rng)
    if rng.random() < 0.6:  # uneven illumination, and signal that falls off with depth
        image *= np.exp(rng.normal(0, 0.2) * np.linspace(-1, 1, columns))
        image *= np.exp(rng.normal(0, 0.25) * np.linspace(-1, 1, rows))[:, None]
    image = np.sign(image) * np.abs(image) ** np.exp(rng.normal(0, 0.22))
    if rng.random() < 0.45:  # unaveraged speckle
        grain = ndimage.gaussian_filter(rng.normal(size=image.shape), rng.uniform(0, 0.7, 2))
        image += grain / grain.std() * rng.uniform(0.02, 0.14) * (1 + rng.random() * image)
    if rng.random() < 0.3:
        image = _posterize(image, rng)
    image = image * np.exp(rng.normal(0, 0.13)) + rng.normal(0, 0.025)
    if rng.random() < 0.1:
        image[_padding(crop, rng)] = 0
    return np.asarray(image.clip(-0.5, 2), np.float32)


def requantize(slices: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """As few as four grey levels, evenly spaced or not, and scaled again as any input is."""
    step = np.exp(rng.uniform(np.log(0.08), np.log(0.36)))
    unevenness = rng.choice([0, 0.4])
    levels = rng.uniform(-step, 0) - 0.2 + (step * np.exp(rng.normal(0, unevenness, 24))).cumsum()
    edges = (levels[1:] + levels[:-1]) / 2
    if rng.random() < 0.5:  # a palette that spends no entries on the dark
        levels[levels < rng.uniform(0.2, 0.65)] = rng.uniform(0.1, 0.3)
        levels[: 1 + np.searchsorted(edges, rng.uniform(0.05, 0.25))] = 0
    elif rng.random() < 0.3:  # or none on the bright
        levels = np.minimum(levels, levels[np.searchsorted(edges, rng.uniform(0.65, 1))])
    few = levels[np.searchsorted(edges, slices)]
    if rng.random() < 0.5:  # from a finer raster
        few = ndimage.gaussian_filter1d(few, rng.uniform(0.3, 0.7), axis=-1)
    (floor, peak), (new_floor, new_peak) = (
        np.percentile(ndimage.uniform_filter(each, (1, 5, 15)), [10, 98]) for each in (slices, few)
    )
    gain = np.clip((peak - floor) / (new_peak - new_floor + 1e-3), 0.6, 1.6)
    return np.asarray(((few - new_floor) * gain + floor).clip(-0.5, 2), np.float32)


def _thin_choroid(
    image: NDArray[np.float64], depth: NDArray[np.float32], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Dark vessels over bright sclera, which can pass for fluid over the RPE."""

    def mottle(*sigma: float) -> NDArray[np.float64]:
        field = ndimage.gaussian_filter(rng.normal(size=image.shape), sigma)
        return np.asarray(field / field.std())

    into_sclera = depth - rng.uniform(10, 45) - rng.uniform(0, 4) * mottle(12, 12)
    sclera = expit(into_sclera / 2) * (depth > 4)
    vessels = expit(depth - rng.uniform(4, 9)) * (depth > 2) * (1 - sclera)
    vessels *= expit(2 * mottle(2.5, 4) + rng.uniform(0, 3))
    glow = rng.uniform(0.15, 0.6) * np.exp(-into_sclera.clip(0) / rng.uniform(15, 60))
    glow *= (1 + 0.3 * mottle(20, 8) + 0.15 * mottle(0.8, 0.8)).clip(0)
    return np.asarray(image * (1 - rng.uniform(0.2, 0.9) * vessels) + glow * sclera)


def _wash_out(
    image: NDArray[np.float64], crop: Crop, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Highlights pressed together, so that the inner choroid is as bright as the RPE."""
    image = ndimage.gaussian_filter(image, rng.uniform(0.4, 1))
    if (below := crop.least[BM])[-1].all():
        image *= 1 + rng.uniform(0, 0.5) * below * np.exp(-below.cumsum(0) / rng.uniform(6, 20))
    middle, width = rng.uniform(0.28, 0.5), rng.uniform(0.08, 0.17)
    black, white = expit((np.arange(2) - middle) / width)
    return np.asarray((expit((image - middle) / width) - black) / (white - black))


def _vessel_shadows(crop: Crop, rng: np.random.Generator) -> NDArray[np.float64]:
    columns = np.arange(crop.fluid.shape[1])
    across = np.exp(-(((columns - rng.choice(columns)) / rng.uniform(2, 8)) ** 2))
    below = ndimage.gaussian_filter1d(crop.least[1], 4, axis=0)
    shadow: NDArray[np.float64] = rng.uniform(0.3, 0.8) * across * below
    return shadow


def _posterize(image: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """Few grey levels, with the dark ones crushed to black, as in some exports."""
    if rng.random() < 0.7:
        image = ndimage.gaussian_filter(image, rng.uniform(0.4, 0.9))
    black, levels = rng.uniform(0, 0.33), rng.uniform(5, 14)
    lifted = ((image - black) / (1 - black)).clip(0, None)
    steps = np.round(lifted * levels)
    if rng.random() < 0.6:  # the darker levels fall together
        steps = np.where(steps <= rng.integers(1, 4), np.minimum(steps, 1), steps)
    return ndimage.gaussian_filter1d(steps / levels, rng.uniform(0.2, 0.6), axis=1)


def _padding(crop: Crop, rng: np.random.Generator) -> NDArray[np.bool_]:
    """A blank wedge at the top or the bottom that keeps clear of the retina."""
    rows, columns = np.indices(crop.fluid.shape)
    edge = rng.uniform(0, len(crop.fluid) / 2) + rng.normal(0, 0.1) * columns
    if rng.random() < 0.5:
        return np.asarray((rows < edge) & ~ndimage.maximum_filter(crop.most[ILM] > 0, (9, 1)))
    clear = ndimage.minimum_filter(crop.least[BM] == 1, (17, 1))
    return np.asarray((len(crop.fluid) - rows < edge) & clear)
