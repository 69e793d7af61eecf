"""Augment a crop's appearance, to imitate other devices and poorer scans."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from ai.core.anatomy import BM, ILM, IPL_INL
from ai.datasets.example import FAR
from ai.segmentation.prepare import BRIGHTNESS
from ai.training.crops import Crop
from ai.training.recipe import Recipe
from ai.training.textures import Pixels, log_uniform, mottle, ramp


def augment(one_slice: Pixels, crop: Crop, recipe: Recipe, rng: np.random.Generator) -> Pixels:
    """Apply random artefacts, lighting, noise and padding to one slice of a crop."""
    image, (rows, columns) = one_slice.copy(), one_slice.shape
    down = np.arange(rows, dtype=np.float32)[:, None]
    # Rows below the membrane and above the ILM; far less than 0 where the surface is not known.
    under, over = down - crop.lowest[BM], crop.highest[ILM] - down
    if (
        recipe.thin_choroids
        and crop.lowest[BM].max() < FAR / 4
        and rng.random() < recipe.thin_choroids
    ):
        image = _thin_choroid(image, under, rng)
    if rng.random() < 0.2:
        image += _vitreous_opacities(over, rng)
    if rng.random() < 0.35:
        image = _vessels(image, crop, rng)
    if recipe.washed_out and rng.random() < recipe.washed_out:
        image = _wash_out(image, under, rng)
    if rng.random() < 0.35:  # averaged B-scans, or a finer raster that was resampled
        image = blur(image, rng)
    if rng.random() < 0.6:  # uneven illumination, and signal that falls off with depth
        image *= np.exp(rng.normal(0, 0.2) * mottle((1, columns), 9, 120, rng))
        image *= np.exp(rng.normal(0, 0.25) * (2 * down / rows - 1))
    if is_vignetted := recipe.vignetted and rng.random() < recipe.vignetted:
        image = _vignette(image, rng)
    image = np.copysign(np.abs(image) ** np.float32(np.exp(rng.normal(0, 0.22))), image)
    if rng.random() < 0.45:  # unaveraged speckle
        grain = mottle(image.shape, rng.uniform(1, 1.8), rng.uniform(1, 1.8), rng)
        image += grain * rng.uniform(0.02, 0.15) * (1 + rng.random() * image)
    if rng.random() < (0.6 if is_vignetted else 0.15):
        image = _posterize(image, rng)
    image = image * float(np.exp(rng.normal(0, 0.13))) + rng.normal(0, 0.025)
    return np.asarray(_pad(image, over, under, rng).clip(*BRIGHTNESS), np.float32)


def blur(image: Pixels, rng: np.random.Generator) -> Pixels:
    sigma = rng.uniform(0, 0.8), rng.uniform(0.3, 1.3)
    return ndimage.gaussian_filter(image, sigma, radius=2, axes=(-2, -1))


def requantize(slices: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Reduce a crop to as few as four grey levels, and normalize its brightness again.

    The levels are evenly spaced or not, at random.
    """
    step = np.exp(rng.uniform(np.log(0.08), np.log(0.36)))
    unevenness = rng.choice([0, 0.4])
    levels = rng.uniform(-step, 0) - 0.2 + (step * np.exp(rng.normal(0, unevenness, 24))).cumsum()
    edges = (levels[1:] + levels[:-1]) / 2
    if rng.random() < 0.5:  # a palette that spends no entries on the dark
        levels[levels < rng.uniform(0.2, 0.65)] = rng.uniform(0.1, 0.3)
        levels[: 1 + np.searchsorted(edges, rng.uniform(0.05, 0.25))] = 0
    elif rng.random() < 0.3:  # a palette that spends none on the bright
        levels = np.minimum(levels, levels[np.searchsorted(edges, rng.uniform(0.65, 1))])
    coarse = levels[np.searchsorted(edges, slices)]
    if rng.random() < 0.5:  # as if resampled from a finer raster
        coarse = ndimage.gaussian_filter1d(coarse, rng.uniform(0.3, 0.7), axis=-1)
    (floor, peak), (new_floor, new_peak) = (
        np.percentile(ndimage.uniform_filter(each, (1, 5, 15)), [10, 98])
        for each in (slices, coarse)
    )
    gain = np.clip((peak - floor) / (new_peak - new_floor + 1e-3), 0.6, 1.6)
    return np.asarray(((coarse - new_floor) * gain + floor).clip(*BRIGHTNESS), np.float32)


def _thin_choroid(image: Pixels, depth: Pixels, rng: np.random.Generator) -> Pixels:
    """Paint dark choroidal vessels over a bright sclera, which can look like fluid over the RPE."""
    shape = image.shape
    into_sclera = depth - rng.uniform(10, 45) - rng.uniform(0, 4) * mottle(shape, 30, 30, rng)
    sclera = ramp(into_sclera, 8) * (depth > 4)
    vessels = ramp(depth - rng.uniform(5, 9), 4) * (1 - sclera)
    vessels *= ramp(2 * mottle(shape, 6, 10, rng) + rng.uniform(0, 3), 4)
    glow = rng.uniform(0.15, 0.6) * np.exp(-into_sclera.clip(0) / rng.uniform(15, 60))
    glow *= (1 + 0.3 * mottle(shape, 50, 20, rng) + 0.15 * mottle(shape, 2, 2, rng)).clip(0)
    return np.asarray(image * (1 - rng.uniform(0.2, 0.9) * vessels) + glow * sclera)


def _vitreous_opacities(height: Pixels, rng: np.random.Generator) -> Pixels:
    """Draw a haze or a detached hyaloid. `height` is each pixel's rows above the ILM."""
    if rng.random() < 0.5:
        haze = (mottle(height.shape, rng.uniform(8, 60), rng.uniform(8, 60), rng) + 0.5).clip(0)
        return np.asarray(haze * ramp(height - 1, 3) * rng.uniform(0.03, 0.2))
    course = log_uniform(4, 90, rng) + rng.uniform(0, 20) * mottle((1, height.shape[1]), 9, 90, rng)
    line = ramp(log_uniform(0.5, 4, rng) - np.abs(height - course), 2) * (height > 2)
    return np.asarray(line * rng.uniform(0.15, 0.7))


def _vessels(image: Pixels, crop: Crop, rng: np.random.Generator) -> Pixels:
    """Add vessels, each bright in the inner retina and with a shadow. The labels do not change."""
    down, across = (np.arange(size, dtype=np.float32) for size in image.shape)
    for column in rng.integers(len(across), size=rng.integers(1, 5)):
        top, bottom = crop.lowest[[ILM, IPL_INL], column]
        if bottom < FAR / 4:
            radius = log_uniform(1.5, 7, rng)
            row = rng.uniform(top + 2, max(top + 3, (top + bottom) / 2))
            near = slice(max(0, column - 20), column + 20)
            profile = np.exp(-((((across[near] - column) / radius) ** 2) ** 1.5))
            wall = np.exp(-(((down[:, None] - row) / (1.5 * radius)) ** 2)) * (down[:, None] > top)
            shadow = ramp(down[:, None] - row - 2 * radius, 4 * radius)
            image[:, near] += profile * wall * rng.uniform(0, 0.35)
            image[:, near] *= 1 - profile * shadow * rng.uniform(0.3, 0.9)
    return image


def _vignette(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Dim one side, as the iris does. The nuclear layers then go black, and can pass for fluid."""
    across = np.arange(image.shape[1], dtype=np.float32)[:: rng.choice([-1, 1])]
    shade = ramp(across - rng.uniform(0.1, 0.9) * len(across), rng.uniform(20, 160))
    dimmed = image * (1 - shade * rng.uniform(0.1, 0.6)) - shade * rng.uniform(0, 0.25)
    return np.asarray(np.maximum(dimmed, np.minimum(image, 0)))


def _wash_out(image: Pixels, depth: Pixels, rng: np.random.Generator) -> Pixels:
    """Compress the highlights, so that the inner choroid is as bright as the RPE."""
    fading = (depth > 0) * np.exp(-depth.clip(0) / rng.uniform(6, 20))
    image = blur(image, rng) * (1 + rng.uniform(0, 0.5) * fading)
    middle, width = rng.uniform(0.28, 0.5), rng.uniform(0.08, 0.17)
    black, white = expit((np.arange(2) - middle) / width).tolist()
    return np.asarray((expit((image - middle) / width) - black) / (white - black))


def _posterize(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Reduce to few grey levels, with the dark ones crushed to black, as some exports do."""
    if rng.random() < 0.7:
        image = ndimage.gaussian_filter(image, rng.uniform(0.4, 0.9))
    black, levels = rng.uniform(0, 0.33), rng.uniform(5, 14)
    lifted = ((image - black) / (1 - black)).clip(0, None)
    steps = np.round(lifted * levels)
    if rng.random() < 0.6:  # the darker levels merge
        steps = np.where(steps <= rng.integers(1, 4), np.minimum(steps, 1), steps)
    return ndimage.gaussian_filter1d(steps / levels, rng.uniform(0.2, 0.6), axis=1)


def _pad(image: Pixels, height: Pixels, depth: Pixels, rng: np.random.Generator) -> Pixels:
    """Give one crop in four a device's black padding, in place."""
    if rng.random() < 0.25:
        image[_padding(height, depth, rng)] = rng.choice([0, -rng.uniform(0, 0.5)])
    return image


def _padding(height: Pixels, depth: Pixels, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Draw a mask of blank wedges at the top and the bottom, clear of the retina."""
    rows, columns = (np.arange(size, dtype=np.float32) for size in height.shape)
    top, bottom = (
        rng.uniform(-0.2, 0.5) * len(rows) + rng.normal(0, 0.1) * columns for _ in range(2)
    )
    above, below = rows[:, None] < top, rows[::-1, None] < bottom
    return np.asarray((above & (height > 4)) | (below & (depth > 8)))
