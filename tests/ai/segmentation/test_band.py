"""The band: the flattened strip of rows around the retina that the network sees."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai.network.design import Design
from ai.segmentation.band import Band, flattened_band

DESIGN = Design(fold=(4, 4), growth=(2, 3, 4), flatten=True)


@given(st.floats(-0.5, 0.5), st.floats(-2e-3, 2e-3), st.integers(0, 90))
def test_a_flattened_band_holds_a_tilted_curved_retina_in_few_rows(tilt, curve, dome):
    across, rows = np.arange(400) - 200, np.arange(600)[:, None]
    membrane = 350 + tilt * across + curve * across**2
    ilm = membrane - 80 - dome * np.exp(-((across / 40) ** 2))
    image = 0.35 * (rows > ilm) * (rows < membrane) + 0.65 * (abs(rows - membrane + 8) < 8)
    band = flattened_band(image.astype(np.float32), DESIGN)
    top, bottom = band.from_frame(np.stack([ilm, membrane]))
    assert top.min() > 4
    assert bottom.max() < len(band) - 4
    assert len(band) % 32 == 0
    assert len(band) < 80 + dome + 100


@given(st.floats(-0.4, 0.4), st.integers(-30, 60))
def test_cut_and_paste_agree_with_the_bands_row_mapping(tilt, top):
    frame = np.tile(np.arange(100, dtype=np.float32)[:, None], 50)
    band = Band(top, top + 64, (tilt * np.arange(50)).astype(np.float32))
    (cut,), rows = band.cut(frame[None]), band.to_frame(np.arange(64)[:, None])
    inside = (rows >= 0) & (rows <= 99)
    assert cut[inside] == pytest.approx(rows[inside], abs=1e-2)
    assert not cut[(rows < -1.01) | (rows > 100.01)].any()
    pasted, places = band.paste(rows.astype(np.float32), 100), band.from_frame(frame)
    held = (places >= 0) & (places <= 63)
    assert pasted[held] == pytest.approx(frame[held], abs=1e-2)
    assert not pasted[(places < -1.01) | (places > 64.01)].any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (500, 3), (40, 70)])
@pytest.mark.parametrize("brightness", [0, 1])
def test_any_frame_has_a_band_that_stops_widening(shape, brightness):
    band = flattened_band(np.full(shape, brightness, np.float32), DESIGN)
    for _ in range(20):
        before, band = len(band), band.widened(shape[0], up=True, down=True)
    assert 0 < before == len(band) < shape[0] + 200
