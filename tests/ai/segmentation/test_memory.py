"""The bounds on the pixels that the segmenter works on at one time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ai.datasets.phantom import make_phantom
from ai.segmentation.pixel_budget import PixelBudget


def test_a_band_past_the_limit_is_run_in_tiles_with_much_the_same_result(segmenter, monkeypatch):
    volume = make_phantom((7, 256, 556), cyst=True).volume
    bscan, spacing = volume.bscans[4:5], (volume.raster.axial_mm, volume.raster.lateral_mm)
    whole, widths, engine = segmenter.segment(bscan, *spacing), [], segmenter.bands.engine
    monkeypatch.setattr("ai.segmentation.band_runner.MAX_BAND_PIXELS", 160 * 320)
    monkeypatch.setattr(segmenter.bands, "engine", lambda x: widths.append(x.shape[3]) or engine(x))
    tiled = segmenter.segment(bscan, *spacing)
    assert len(widths) > 1
    assert max(widths) < 400
    assert np.abs(tiled.surfaces - whole.surfaces).mean() < 0.2
    assert np.count_nonzero(tiled.fluid) == pytest.approx(np.count_nonzero(whole.fluid), rel=0.1)
    assert whole.fluid.any()


def test_threads_never_hold_more_than_the_budget_and_larger_work_runs_alone():
    budget, held, seen = PixelBudget(10), [], []

    def work(pixels):
        with budget.reserve(pixels):
            held.append(pixels)
            np.sort(np.arange(100_000)[::-1])  # releases the GIL
            seen.append(list(held))
            held.remove(pixels)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [4, 4, 4, 25, 3, 7] * 10))
    assert all(sum(each) <= 10 or each == [25] for each in seen)
