import subprocess
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import uid

from ai.anatomy import Eye
from dicom_io.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.files import read_header
from dicom_io.reading.scan import read_scan
from dicom_io.writing.phantom import as_tomogram
from tests.support.builders import (
    item,
    noise_volume,
    on_localizer,
    photograph,
    save,
    tiny_scan,
    with_frames,
    without_patient_geometry,
)
from tests.support.peers import program

CANONICAL = noise_volume()
reusing_the_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    return lambda scan: read_scan(save(scan, tmp_path / "scan.dcm"))


def measures(scan):
    return scan.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]


@reusing_the_folder
@given(st.sampled_from(Eye), st.permutations(range(12)), st.booleans())
def test_any_eye_and_frame_order_gives_one_volume_and_the_way_back(read, eye, order, localizer):
    scan = as_tomogram(noise_volume(eye))
    if localizer:
        without_patient_geometry(on_localizer(scan))
    found = read(with_frames(scan, order))
    assert np.array_equal(found.volume.bscans, CANONICAL.bscans)
    assert found.volume.raster.between_mm == pytest.approx(0.25)
    assert found.volume.eye == eye
    assert np.array_equal(found.placement.to_source(found.volume.bscans), scan.pixel_array)


@pytest.mark.parametrize(
    ("eye", "on_photo", "angle", "mirrored", "reversed_"),
    [
        ("R", 7, 7, False, False),
        ("R", 90, 90, False, False),
        ("R", 180, 0, True, True),
        ("L", 0, 0, True, False),
        ("L", -7, 7, True, False),
        ("L", 90, 90, False, True),
    ],
)
def test_direction_comes_from_the_localizer(read, eye, on_photo, angle, mirrored, reversed_):
    found = read(on_localizer(tiny_scan(ImageLaterality=eye), on_photo))
    assert found.volume.raster.angle_deg == pytest.approx(angle, abs=0.01)
    assert found.placement.mirrored == mirrored
    assert found.placement.order[0] == (11 if reversed_ else 0)


def implicit(scan):
    scan.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian


def deflated(scan):
    scan.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian


def per_frame_measures(scan):
    for frame in scan.PerFrameFunctionalGroupsSequence:
        frame.PixelMeasuresSequence = [deepcopy(measures(scan))]
    del scan.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence


def series_laterality(scan):
    del scan.ImageLaterality
    scan.Laterality = "OD"


def wrong_slice_thickness(scan):
    measures(without_patient_geometry(on_localizer(scan))).SliceThickness = 0.05


def inverted(scan):
    scan.set_pixel_data(199 - scan.pixel_array, "MONOCHROME1", 8)


def signed(scan):
    scan.set_pixel_data(scan.pixel_array.astype(np.int16) - 100, "MONOCHROME2", 16)


@pytest.mark.parametrize(
    "change",
    [
        implicit,
        deflated,
        per_frame_measures,
        series_laterality,
        wrong_slice_thickness,
        inverted,
        signed,
    ],
)
def test_other_forms_give_the_same_volume(read, change):
    scan = tiny_scan()
    change(scan)
    volume = read(scan).volume
    assert np.array_equal(volume.bscans, CANONICAL.bscans)
    assert vars(volume.raster) == pytest.approx(vars(CANONICAL.raster))
    assert volume.eye == Eye.RIGHT


def test_jpeg_2000_is_decoded(read):
    volume = noise_volume(shape=(12, 64, 64))
    scan = as_tomogram(volume)
    scan.compress(uid.JPEG2000Lossless)
    assert np.array_equal(read(scan).volume.bscans, volume.bscans)


@pytest.mark.parametrize("encoder", ["dcmcjpeg", "dcmcjpls", "dcmcrle"])
def test_dcmtks_lossless_forms_are_decoded(tmp_path, encoder):
    path = save(tiny_scan(), tmp_path / "scan.dcm")
    subprocess.run([program(encoder, "dcmtk"), path, path], check=True)
    assert read_header(path).file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(read_scan(path).volume.bscans, CANONICAL.bscans)


def test_a_converted_copy_does_not_know_which_way_is_up(read):
    assert not read(tiny_scan(ImageType=["DERIVED", "SECONDARY"])).volume.raster.knows_up


def with_spacing(spacing):
    scan = tiny_scan()
    measures(scan).PixelSpacing = spacing
    return scan


def radial():
    scan = on_localizer(tiny_scan())
    for k, frame in enumerate(scan.PerFrameFunctionalGroupsSequence):
        y, x = 100 * np.sin(k / 4), 100 * np.cos(k / 4)
        ends = [200 - y, 200 - x, 200 + y, 200 + x]
        frame.OphthalmicFrameLocationSequence = [item(ReferenceCoordinates=ends)]
    return scan


@pytest.mark.parametrize(
    ("scan", "error", "cause"),
    [
        (with_spacing(None), UnreadableError, "no usable Pixel Spacing"),
        (with_spacing([1, 1]), UnreadableError, "not plausible"),
        (with_spacing([0.05, 0.004]), UnreadableError, "not plausible"),
        (tiny_scan(Laterality="L"), UnreadableError, "both right and left"),
        (tiny_scan(ImageLaterality=""), UnreadableError, "which eye"),
        (without_patient_geometry(tiny_scan()), UnreadableError, "where its B-scans lie"),
        (
            without_patient_geometry(on_localizer(tiny_scan(), step_mm=0.1)),
            UnreadableError,
            "distance between",
        ),
        (on_localizer(tiny_scan(), step_mm=0.1), UnreadableError, "0.100 mm and 0.250 mm"),
        (tiny_scan(PhotometricInterpretation="RGB"), UnreadableError, "greyscale"),
        (tiny_scan(SamplesPerPixel=None), UnreadableError, "lacks SamplesPerPixel"),
        (tiny_scan(NumberOfFrames=5000, Rows=1, Columns=1), UnreadableError, "limit of 2048"),
        (photograph(), NotAnalyzableError, "Ophthalmic Photography"),
        (with_frames(tiny_scan(), [0, 1, 2, 3, 4, 6, 7, 8, 9, 10]), NotAnalyzableError, "missing"),
        (with_frames(tiny_scan(), [3, 3, 3]), NotAnalyzableError, "one line"),
        (radial(), NotAnalyzableError, "radial"),
        (tiny_scan(InConcatenationTotalNumber=2), NotAnalyzableError, "concatenation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_measured_is_named(read, scan, error, cause):
    with pytest.raises(error, match=cause):
        read(scan)


@reusing_the_folder
@given(st.floats(0, 0.9999), st.sampled_from([None, uid.RLELossless]))
def test_a_file_cut_anywhere_is_refused(tmp_path, share, syntax):
    scan = tiny_scan()
    if syntax:
        scan.compress(syntax)
    path = save(scan, tmp_path / "scan.dcm")
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share**3 * len(whole))])
    with pytest.raises(UnreadableError):
        read_header(path)


def test_a_file_cut_inside_the_next_tag_is_refused(tmp_path):
    raw = tiny_scan(SOPClassUID=uid.RawDataStorage)
    path = save(raw, tmp_path / "raw.dcm")
    path.write_bytes(path.read_bytes()[: -len(raw.PixelData) - 7])
    with pytest.raises(UnreadableError, match="truncated"):
        read_header(path)


def test_pixel_data_that_is_too_short_is_refused(read):
    with pytest.raises(UnreadableError, match="truncated"):
        read(tiny_scan(PixelData=bytes(100)))


def test_an_object_that_inflates_past_the_limit_is_refused(read, monkeypatch):
    scan = tiny_scan(PixelData=bytes(1 << 21))
    deflated(scan)
    monkeypatch.setattr("dicom_io.reading.files.MOST_BYTES", 1 << 20)
    with pytest.raises(UnreadableError, match="limit of 1 MB"):
        read(scan)
