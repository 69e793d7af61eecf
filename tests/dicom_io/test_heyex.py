import struct

import numpy as np
import pytest

from ai.anatomy import Eye
from dicom_io.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.heyex import read_vol
from tests.support.builders import noise_volume
from tests.support.data_sets import write_vol

BSCANS = noise_volume().bscans
SCALE_X, DISTANCE, EYE = 24, 32, 84  # where each lies in the file's header


@pytest.fixture
def read(tmp_path):
    def read(bscans=BSCANS, at=0, put=b"", keep=None):
        write_vol(path := tmp_path / "eye.vol", bscans, 0.004, 0.05)
        data = path.read_bytes()
        path.write_bytes((data[:at] + put + data[at + len(put) :])[:keep])
        return read_vol(path)

    return read


def test_a_right_eye_is_read_as_it_is_and_a_left_one_mirrored(read):
    right, left = read(), read(at=EYE, put=b"OS")
    assert (right.eye, left.eye) == (Eye.RIGHT, Eye.LEFT)
    assert np.array_equal(right.bscans, BSCANS)  # its first B-scan lies lowest on the localizer
    assert np.array_equal(left.bscans, BSCANS[..., ::-1])
    raster = right.raster
    assert (raster.between_mm, raster.axial_mm, raster.lateral_mm) == pytest.approx(
        (0.12, 0.004, 0.05)
    )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"keep": 0}, "not a whole"),
        ({"keep": -10}, "not a whole"),
        ({"at": 16, "put": b"\xff" * 4}, "not a whole"),
        ({"at": EYE, "put": b"\0\0"}, "which eye"),
        ({"at": SCALE_X, "put": struct.pack("<d", float("nan"))}, "not plausible"),
        ({"at": SCALE_X, "put": struct.pack("<d", 0.025)}, "ends do not agree"),
        ({"at": DISTANCE, "put": struct.pack("<d", 0.24)}, "places do not agree"),
    ],
)
def test_a_damaged_or_inconsistent_file_is_refused(read, fault, words):
    with pytest.raises(UnreadableError, match=words):
        read(**fault)


def test_a_line_scan_is_no_raster(read):
    with pytest.raises(NotAnalyzableError, match="single line"):
        read(BSCANS[:1])
