"""The stored segmentation: exact, small, and the same from each format."""

from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ai.analyses.measuring import measure
from ai.analyses.stored_cube import StoredCube
from ai.core.npz import read_npz, write_npz
from ai.segmentation.fixed_point import STEPS_PER_ROW, pack, round_down, unpack
from ai.segmentation.result import layer_labels

STORED = Path(__file__).parents[2] / "stored"
STEPS = st.integers(-(2**31), 2**31 - 1).map(lambda each: np.float32(each / STEPS_PER_ROW))


@given(arrays(np.float32, 9, elements=STEPS) | arrays(np.float32, 9))
def test_any_values_are_stored_bit_for_bit(values):
    stored = read_npz(write_npz({"values": pack(values, STEPS_PER_ROW)}))["values"]
    assert unpack(stored, STEPS_PER_ROW).tobytes() == values.tobytes()


def test_rounding_moves_no_label():
    surfaces = np.sort(np.random.default_rng(0).uniform(-2, 22, (8, 2000)), 0).astype(np.float32)
    rounded = round_down(surfaces, STEPS_PER_ROW)
    assert np.array_equal(layer_labels(rounded, 20), layer_labels(surfaces, 20))


def test_the_segmenter_s_output_is_stored_exactly_in_a_byte_for_each_value(small_analysis):
    origin = StoredCube.load_npz(STORED / "cube-format-2.npz").origin
    seg, stored = small_analysis.cube.segmentation, StoredCube(small_analysis.cube, origin).to_npz()
    assert (
        StoredCube.load_npz(stored).cube.segmentation.surfaces.tobytes() == seg.surfaces.tobytes()
    )
    assert read_npz(stored)["surfaces"].nbytes < 1.2 * seg.surfaces.size
    assert read_npz(stored)["signal_db"].nbytes < 1.2 * seg.signal_db.size


def test_format_2_holds_the_rounded_surfaces_of_format_1():
    old, new = (StoredCube.load_npz(STORED / f"cube-format-{n}.npz").cube for n in (1, 2))
    rounded = round_down(old.segmentation.surfaces, STEPS_PER_ROW)
    assert np.array_equal(new.segmentation.surfaces, rounded)
    assert new.segmentation.digest() == old.segmentation.digest()  # so a cohort finds the copy
    assert measure(new, None).findings.fluid_nl == measure(old, None).findings.fluid_nl
    assert measure(new, None).findings.quality == measure(old, None).findings.quality
