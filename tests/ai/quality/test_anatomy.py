"""The anatomy's check of the header, on the phantom's true surfaces."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai.core.anatomy import ILM, OPL_ONL, RNFL_GCL, Eye
from ai.datasets.phantom import make_phantom
from ai.quality.cube import SegmentedCube
from ai.quality.scan_checks import header_problems
from ai.segmentation.result import Readable, Segmentation

DRAWN = make_phantom((49, 16, 128))
RASTER = DRAWN.volume.raster
Y, X = np.meshgrid(np.linspace(-3.1, 3.1, 49), np.linspace(-3.1, 3.1, 128), indexing="ij")


def layers_um():
    """The phantom's layers, with a real eye's raphe and papillomacular bundle."""
    um = np.diff(DRAWN.surfaces, axis=1) * RASTER.axial_mm * 1000
    um[:, ILM] *= 1 + 0.2 * np.tanh(abs(Y)) + 0.1 * np.minimum(X, X**3 / 9)
    return um


def codes(um, **stated):
    raster = replace(RASTER, **stated)
    surfaces = np.pad(um.cumsum(1), ((0, 0), (1, 0), (0, 0))) / (RASTER.axial_mm * 1000)
    readable = Readable(*[np.ones(um.shape[::2], bool)] * 3)
    cube = SegmentedCube(Segmentation(surfaces, *[None] * 4), readable, raster, Eye.RIGHT)
    return [each.code for each in header_problems(cube)]


@pytest.mark.parametrize(
    ("part", "stated", "expected"),
    [
        (np.s_[:], {}, []),
        (np.s_[::-1], {"knows_up": False}, []),
        (np.s_[:], {"angle_deg": 10}, []),
        (np.s_[21:28], {}, []),
        (np.s_[12:37, :, 33:95], {}, []),
        (np.s_[12:37, :, 94:32:-1], {}, []),
        (np.s_[..., ::-1], {}, ["wrong_eye"]),
        (np.s_[21:28, :, ::-1], {}, ["wrong_eye"]),
        (np.s_[:], {"angle_deg": 90}, ["wrong_direction"]),
        (np.s_[..., ::-1], {"angle_deg": 90}, ["wrong_direction"]),
        (np.s_[:], {"between_mm": RASTER.between_mm / 2}, ["wrong_scale"]),
        (np.s_[:], {"between_mm": RASTER.between_mm * 2}, ["wrong_scale"]),
        (np.s_[:], {"lateral_mm": RASTER.lateral_mm / 2}, ["wrong_scale"]),
        (np.s_[:], {"between_mm": 0.045, "lateral_mm": 0.018}, ["wrong_scale"]),
    ],
)
def test_only_a_clearly_wrong_header_fails(part, stated, expected):
    assert codes(layers_um()[part], **stated) == expected


def test_a_true_vertical_raster_passes():
    turned = np.rot90(layers_um(), axes=(0, 2))
    stated = {"between_mm": RASTER.lateral_mm, "lateral_mm": RASTER.between_mm, "angle_deg": 90}
    assert codes(turned, **stated) == []


def test_atrophy_and_a_swollen_fovea_are_too_weak_as_evidence():
    thin, swollen = layers_um(), layers_um()
    thin[:, ILM] *= 0.35
    swollen[:, OPL_ONL] += 300 * np.exp(-(X**2) - Y**2)
    assert codes(thin[..., ::-1]) == codes(swollen, between_mm=RASTER.between_mm * 2) == []


@given(
    side_deg=st.sampled_from([0, 90, 180, 270]),
    lost=st.floats(0, 0.8),
    swelling_um=st.floats(0, 300),
    place=st.tuples(*[st.floats(-1.5, 1.5)] * 2),
    sigmas=st.tuples(*[st.floats(0.5, 1.5)] * 2),
)
def test_thinning_of_one_side_and_a_swelling_fail_no_true_header(
    side_deg, lost, swelling_um, place, sigmas
):
    um, towards = layers_um(), np.cos(np.arctan2(Y, X) - np.radians(side_deg))
    um[:, [ILM, RNFL_GCL]] *= (1 - lost * (2 * towards).clip(0, 1))[:, None]
    dome = np.exp(-(((X - place[0]) / sigmas[0]) ** 2) - ((Y - place[1]) / sigmas[1]) ** 2)
    um[:, [ILM, RNFL_GCL, OPL_ONL]] += swelling_um * dome[:, None] * np.c_[[0.1, 0.15, 0.75]]
    assert codes(um) == []
