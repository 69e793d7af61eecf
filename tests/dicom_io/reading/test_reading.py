"""Reading an Ophthalmic Tomography object into a volume, and refusing a faulty one."""

import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import DataElement, FileMetaDataset, config, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate, generate_frames
from pydicom.tag import Tag

from ai.core.anatomy import Eye
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.files import read_header
from dicom_io.reading.scan import read_scan
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import (
    item,
    measures,
    noise_volume,
    on_localizer,
    photograph,
    radial,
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


@reusing_the_folder
@given(st.sampled_from(Eye), st.permutations(range(12)), st.booleans())
def test_any_eye_and_frame_order_gives_one_volume_that_maps_back(read, eye, order, localizer):
    scan = build_tomogram(noise_volume(eye))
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


def top_level_measures(scan):
    scan.update(measures(scan))
    del scan.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence


def big_endian(scan):
    scan.set_pixel_data(scan.pixel_array.astype(np.uint16), "MONOCHROME2", 16)
    scan.PixelData = scan.pixel_array.astype(">u2").tobytes()
    scan.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian


def junk_above_twelve_bits(scan):
    junk = np.random.default_rng(0).integers(0, 16, CANONICAL.bscans.shape, np.uint16) << 12
    scan.set_pixel_data(scan.pixel_array + junk, "MONOCHROME2", 16)
    scan.BitsStored, scan.HighBit = 12, 11


def too_few_bits_stored(scan):
    scan.BitsStored = 6


def width_of_the_beam(scan):
    measures(scan).SliceThickness = 0.014


def height_over_the_count(scan):
    measures(scan).SliceThickness = round(0.25 * 11 / 12, 6)


def part_one_of_one(scan):
    scan.update(item(ConcatenationUID="1.2", InConcatenationNumber=1, InConcatenationTotalNumber=1))


def junk_after_a_nul(scan):
    scan.add(DataElement("ImageLaterality", "CS", "OD\0x", validation_mode=config.IGNORE))
    scan.PhotometricInterpretation = "MONOCHROME2\0xx"
    scan["NumberOfFrames"] = RawDataElement(
        Tag("NumberOfFrames"), "IS", 4, b"12\0x", 0, False, True
    )


def half_described(scan):
    del scan.BitsStored, scan.HighBit, scan.PixelRepresentation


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
        top_level_measures,
        big_endian,
        junk_above_twelve_bits,
        too_few_bits_stored,
        width_of_the_beam,
        height_over_the_count,
        part_one_of_one,
        junk_after_a_nul,
        half_described,
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_header_and_encoding_variants_give_the_same_volume(read, change):
    scan = tiny_scan()
    change(scan)
    volume = read(scan).volume
    assert np.array_equal(volume.bscans, CANONICAL.bscans)
    assert vars(volume.raster) == pytest.approx(vars(CANONICAL.raster))
    assert volume.eye == Eye.RIGHT


@pytest.mark.parametrize("form", ["meta", "implicit", "explicit", "deflated", "compressed"])
def test_a_file_without_its_preamble_or_its_meta_is_read(tmp_path, form):
    scan, path = tiny_scan(), tmp_path / "scan"
    if form in ("implicit", "explicit"):
        scan.file_meta = FileMetaDataset()
        scan.save_as(path, implicit_vr=form == "implicit", little_endian=True)
    else:
        {"deflated": deflated, "compressed": lambda s: s.compress(uid.RLELossless)}.get(form, id)(
            scan
        )
        path.write_bytes(save(scan, path).read_bytes()[132:])
    assert b"DICM" not in path.read_bytes()[:200]
    assert np.array_equal(read_scan(path).volume.bscans, CANONICAL.bscans)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("spelling", [b"0.004,0.05", b"0,004\\0,05"])
def test_commas_in_the_pixel_spacing_are_read(tmp_path, spelling):
    path = save(tiny_scan(), tmp_path / "scan.dcm")
    assert path.read_bytes().count(b"0.004\\0.05") == 1
    path.write_bytes(path.read_bytes().replace(b"0.004\\0.05", spelling))
    raster = read_scan(path).volume.raster
    assert (raster.axial_mm, raster.lateral_mm) == pytest.approx((0.004, 0.05))


def test_a_lossy_syntax_is_recorded_whatever_the_header_says(tmp_path, read):
    path = save(tiny_scan(), tmp_path / "lossy.dcm")
    subprocess.run([program("dcmcjpeg", "dcmtk"), "+eb", "+un", path, path], check=True)
    scan = dcmread(path)
    scan.LossyImageCompression = "00"
    assert read(scan).volume.lossy
    assert read(tiny_scan(LossyImageCompression="01")).volume.lossy
    assert not read(tiny_scan()).volume.lossy


def test_a_codec_crash_is_reported_as_an_undecodable_scan(tmp_path, read):
    path = save(tiny_scan(), tmp_path / "jpeg.dcm")
    subprocess.run([program("dcmcjpeg", "dcmtk"), path, path], check=True)
    scan = dcmread(path)
    frames = generate_frames(scan.PixelData, number_of_frames=12)
    scan.PixelData = encapsulate([frame.replace(b"JFIF\0\x01", b"JFIF\0\x09") for frame in frames])
    crash = "import pydicom, sys; pydicom.dcmread(sys.argv[1]).pixel_array"
    assert subprocess.run([sys.executable, "-c", crash, save(scan, path)]).returncode < 0
    with pytest.raises(UnreadableError, match="cannot be decoded"):
        read(scan)


def test_a_scan_that_would_decode_past_the_limit_is_refused_unopened(read):
    scan = tiny_scan()
    scan.compress(uid.RLELossless)
    scan.Rows = scan.Columns = 10_000
    measures(scan).PixelSpacing = [0.001, 0.003]
    with pytest.raises(UnreadableError, match="has 1,200,000,000 pixels, and the limit is 268,"):
        read(scan)


def test_a_derived_image_has_an_unknown_vertical_direction(read):
    assert not read(tiny_scan(ImageType=["DERIVED", "SECONDARY"])).volume.raster.knows_up


def with_spacing(spacing):
    scan = tiny_scan()
    measures(scan).PixelSpacing = spacing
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
def test_an_unmeasurable_scan_is_refused_with_its_cause(read, scan, error, cause):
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
    monkeypatch.setattr("dicom_io.reading.limits.MAX_INFLATED_BYTES", 1 << 20)
    with pytest.raises(UnreadableError, match="limit of 1 MB"):
        read(scan)
