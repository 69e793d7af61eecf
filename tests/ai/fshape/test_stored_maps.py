"""The stored form of an eye's layer maps."""

from pathlib import Path

import numpy as np

from ai.fshape.eye_maps import EyeMaps
from tests.support.eyes import eye


def test_stored_maps_keep_their_frame_their_gaps_and_each_thickness_to_a_32nd_of_a_micron():
    maps = eye(angle_deg=7)
    maps.layers_um[:, 2, :5], maps.layers_um[3, 4, 7:10] = np.nan, (0, 4000, 0)
    with np.load(Path(__file__).parents[2] / "stored/layers-format-2.npz") as stored:
        for read in map(EyeMaps.from_arrays, (maps.arrays(), stored)):
            assert read.frame == maps.frame
            np.testing.assert_allclose(read.layers_um, maps.layers_um, 0, 1 / 32)
