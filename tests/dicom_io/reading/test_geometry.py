"""Direction, spacing and split cubes, where a header conflicts with itself or its study."""

import numpy as np
import pytest

from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.scan import read_scan
from dicom_io.reading.study import StudyObject
from dicom_io.writing.tomogram import make_conformant
from tests.support.builders import (
    measures,
    noise_volume,
    on_localizer,
    save,
    split,
    tiny_scan,
    with_frames,
    with_localizer,
    without_patient_geometry,
)

CANONICAL = noise_volume().bscans


@pytest.fixture
def read(tmp_path):
    def read(*objects):
        study = [
            StudyObject(save(each, tmp_path / str(k)), each.SOPClassUID, each.SOPInstanceUID)
            for k, each in enumerate(objects)
        ]
        return read_scan(study[0].path, study).volume

    return read


def positioned(scan, step_mm, orientation=(1, 0, 0, 0, 1, 0)):
    """Give the frames real positions: centered on the scan, unlike placeholders."""
    plane = scan.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    plane.ImageOrientationPatient = list(orientation)
    for k, frame in enumerate(scan.PerFrameFunctionalGroupsSequence):
        frame.PlanePositionSequence[0].ImagePositionPatient = [0, 0, round((k - 5.5) * step_mm, 6)]
    return scan


def located():
    return without_patient_geometry(on_localizer(tiny_scan()))


def test_pixels_that_are_not_square_need_the_localizer(read):
    photo = with_localizer(scan := located(), aspect=1.5)
    with pytest.raises(UnreadableError, match=r"0\.167 mm and 0\.250 mm. Send the localizer"):
        read(scan)
    assert read(scan, photo).raster.between_mm == pytest.approx(0.25)


def test_the_localizer_overrides_slice_thickness_but_not_real_positions(read):
    photo = with_localizer(scan := located())
    measures(scan).SliceThickness = 0.2
    assert read(scan, photo).raster.between_mm == pytest.approx(0.25)
    photo = with_localizer(scan := positioned(on_localizer(tiny_scan(), step_mm=0.2), 0.25))
    with pytest.raises(UnreadableError, match="distance between"):
        read(scan, photo)


def test_the_localizers_scale_is_checked_when_nothing_else_confirms_the_spacing(read):
    photo = with_localizer(scan := located(), PixelSpacing=[0.02, 0.02])
    assert read(scan, photo).raster.between_mm == pytest.approx(0.25)
    del measures(scan).SliceThickness
    with pytest.raises(UnreadableError, match=r"3\.2 mm wide by their Pixel Spacing, and 6\.4"):
        read(scan, photo)


@pytest.mark.parametrize(("orientation", "flip"), [("L\\H", (0,)), ("R\\F", (2,)), ("", ())])
def test_the_localizers_patient_orientation_flips_the_volume(read, orientation, flip):
    photo = with_localizer(scan := located(), PatientOrientation=orientation)
    assert np.array_equal(read(scan, photo).bscans, np.flip(CANONICAL, flip))


def test_a_localizer_of_the_other_eye_stops_the_measurement(read):
    photo = with_localizer(scan := located(), ImageLaterality="L")
    with pytest.raises(UnreadableError, match="different eyes"):
        read(scan, photo)


def test_a_conflict_in_vertical_direction_leaves_it_unknown_without_the_localizer(read):
    assert read(positioned(on_localizer(tiny_scan()), 0.25)).raster.knows_up
    photo = with_localizer(scan := positioned(on_localizer(tiny_scan()), -0.25))
    assert not read(scan).raster.knows_up
    assert read(scan, photo).raster.knows_up
    assert np.array_equal(read(scan, photo).bscans, CANONICAL)


def counted(scan, step_mm=0.25):
    """Give the frames placeholder positions, which only count up from zero."""
    for k, frame in enumerate(scan.PerFrameFunctionalGroupsSequence):
        frame.PlanePositionSequence[0].ImagePositionPatient = [0, 0, round(k * step_mm, 6)]
    return scan


def test_placeholder_positions_give_no_direction_and_no_placeholder_spacing(read):
    assert not read(counted(tiny_scan())).raster.knows_up
    measures(scan := counted(tiny_scan(), 0.05)).SliceThickness = 0.05
    with pytest.raises(UnreadableError, match="that between A-scans"):
        read(scan)


def test_frame_locations_override_positions_from_a_placeholder_slice_thickness(read):
    measures(scan := positioned(on_localizer(tiny_scan()), 0.05)).SliceThickness = 0.05
    assert read(scan).raster.between_mm == pytest.approx(0.25)


def test_placeholder_positions_never_replace_a_missing_frame_location(read):
    scan = counted(on_localizer(tiny_scan(), 90))
    del scan.PerFrameFunctionalGroupsSequence[4].OphthalmicFrameLocationSequence
    with pytest.raises(UnreadableError, match="lack their frame location"):
        read(scan)


@pytest.mark.parametrize("order", [range(12), range(11, -1, -1)])
def test_frame_locations_rounded_to_pixels_still_order_a_dense_cube(read, order):
    measures(scan := tiny_scan()).SliceThickness = 0.008
    for frame in without_patient_geometry(on_localizer(scan)).PerFrameFunctionalGroupsSequence:
        (place,) = frame.OphthalmicFrameLocationSequence
        place.ReferenceCoordinates = list(np.round(place.ReferenceCoordinates))
    assert np.array_equal(read(with_frames(scan, order)).bscans, CANONICAL)


def test_placeholder_positions_do_not_conflict_with_frame_locations(read):
    volume = read(counted(on_localizer(tiny_scan(), step_mm=-0.25)))
    assert volume.raster.knows_up
    assert np.array_equal(volume.bscans, CANONICAL[::-1])


def test_a_direction_conflict_along_the_bscans_or_on_a_tilted_raster_is_refused(read):
    with pytest.raises(UnreadableError, match="which way the B-scans run"):
        read(positioned(on_localizer(tiny_scan()), 0.25, (-1, 0, 0, 0, 1, 0)))
    with pytest.raises(UnreadableError, match="from which side"):
        read(positioned(on_localizer(tiny_scan(), 7), -0.25))


def test_inconsistent_or_implausible_positions_are_refused(read):
    with pytest.raises(UnreadableError, match=r"0\.125 mm and 0\.250 mm"):
        read(positioned(tiny_scan(), 0.125))
    measures(scan := positioned(tiny_scan(), 250)).SliceThickness = 250
    with pytest.raises(UnreadableError, match="not plausible"):
        read(scan)


def test_orientation_and_slice_spacing_leave_only_the_vertical_direction_unknown(read):
    scan = with_frames(make_conformant(tiny_scan()), np.random.default_rng(0).permutation(12))
    for frame in scan.PerFrameFunctionalGroupsSequence:
        frame.PlanePositionSequence[0].ImagePositionPatient = None
    with pytest.raises(UnreadableError, match="where its B-scans lie"):
        read(scan)  # Slice Thickness alone is not trusted
    measures(scan).SpacingBetweenSlices = 0.25
    assert not read(scan).raster.knows_up
    assert np.array_equal(read(scan).bscans, CANONICAL)


@pytest.mark.parametrize("build", [tiny_scan, located])
@pytest.mark.parametrize(
    "orders",
    [(range(8), range(start, 12)) for start in (7, 8, 10)] + [(range(0, 12, 2), range(1, 12, 2))],
    ids=["overlapping", "adjoining", "one lost", "interleaved"],
)
def test_no_part_of_a_split_cube_is_read(read, build, orders):
    parts = split(build(), *orders)
    for order in (parts, parts[::-1]):
        with pytest.raises(NotAnalyzableError, match="split over several"):
            read(*order)


def test_a_split_cube_is_detected_across_series_and_by_stack_position(read):
    first, second = split(tiny_scan(), range(8), range(8, 12))
    second.SeriesInstanceUID = "1.2"
    with pytest.raises(NotAnalyzableError, match="split over several"):
        read(first, second)
    parts = [counted(part) for part in split(make_conformant(tiny_scan()), range(8), range(8, 12))]
    with pytest.raises(NotAnalyzableError, match="split over several"):
        read(*parts)


def test_a_part_of_a_split_cube_is_detected_from_its_own_header(read):
    for part, words in (
        (with_frames(make_conformant(tiny_scan()), range(4, 12)), "split over several"),
        (with_frames(tiny_scan(), [4]), "split over many"),
        (tiny_scan(ConcatenationFrameOffsetNumber=12), "concatenation"),
    ):
        with pytest.raises(NotAnalyzableError, match=words):
            read(part)


def test_a_repeated_scan_in_the_same_series_is_not_a_split_cube(read):
    assert np.array_equal(read(*split(tiny_scan(), range(12), range(12))).bscans, CANONICAL)


def converted(make, between_mm, lateral_mm, image_type="DERIVED"):
    scan = counted(tiny_scan(Manufacturer=make, ImageType=[image_type, "SECONDARY"]), between_mm)
    measures(scan).SliceThickness, measures(scan).PixelSpacing = between_mm, [0.004, lateral_mm]
    return scan


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        (("Heidelberg Engineering", 0.05, 0.01), "0.05 mm between B-scans and 0.01 mm between A"),
        (("Heidelberg Engineering", 0.12, 0.01), "of 0.01 mm between A-scans is"),
        (("Heidelberg Engineering", 0.05, 0.0115), "of 0.05 mm between B-scans is"),
        (("", 0.05, 0.01), "0.05 mm between B-scans and"),
        (("Zeiss", 0.004, 0.002), "0.004 mm between B-scans and"),
        (("Optovue", 0.02, 0.015), "of 0.02 mm between B-scans is"),
    ],
)
def test_a_converters_stand_in_spacing_is_refused(read, stated, named):
    with pytest.raises(UnreadableError, match=named) as refused:
        read(converted(*stated))
    assert refused.value.code == "stand_in_spacing"


def test_a_true_spacing_that_resembles_a_stand_in_is_read(read):
    for scan in (
        converted("Heidelberg Engineering", 0.050012, 0.010003),
        converted("Topcon", 0.05, 0.0117),
        converted("Heidelberg Engineering", 0.05, 0.01, "ORIGINAL"),
        on_localizer(converted("Heidelberg Engineering", 0.05, 0.01)),
        positioned(converted("Heidelberg Engineering", 0.05, 0.01), 0.05),
    ):
        assert read(scan).raster.between_mm == pytest.approx(0.05, rel=0.01)


def column_first(scan):
    for frame in scan.PerFrameFunctionalGroupsSequence:
        (place,) = frame.OphthalmicFrameLocationSequence
        place.ReferenceCoordinates = [place.ReferenceCoordinates[n] for n in (1, 0, 3, 2)]
    return scan


@pytest.mark.parametrize("step_mm", [0.25, -0.25])
def test_frame_locations_that_give_the_column_first_are_refused(read, step_mm):
    scan = column_first(positioned(on_localizer(tiny_scan(), step_mm=step_mm), step_mm))
    for study in ([scan], [scan, with_localizer(scan)]):
        with pytest.raises(UnreadableError, match="column before the row"):
            read(*study)


def test_without_positions_a_column_first_raster_reads_as_vertical_for_the_anatomy_to_check(read):
    for scan in (located(), counted(on_localizer(tiny_scan()))):
        assert read(column_first(scan)).raster.angle_deg == pytest.approx(90)
