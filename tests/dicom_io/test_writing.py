import subprocess

import numpy as np
import pytest
from pydicom import dcmread

from ai.anatomy import Eye
from ai.findings import Findings, MsFinding, Provenance, Quality
from ai.measure import zones
from dicom_io.reading.files import read_header
from dicom_io.report.overlay import read_labels
from dicom_io.writing import codes
from dicom_io.writing.pdf import build_pdf
from dicom_io.writing.seg import build_seg
from dicom_io.writing.sr import build_sr
from tests.support import reports
from tests.support.builders import item, save, tiny_scan, with_frames, without_patient_geometry
from tests.support.peers import program, validator_errors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MODELS = Provenance(segmenter_sha256="a" * 64, classifier_sha256="b" * 64, runtime="cpu")
FINDINGS = Findings(
    outcome="analyzed",
    eye="L",
    quality=Quality(passed=True),
    thickness_um={
        "total": {zone: 270.1 + k for k, zone in enumerate(zones.ETDRS)} | {"outer_nasal": None},
        "GCIPL": {zone: 70.3 + k for k, zone in enumerate(zones.ETDRS | zones.ANNULUS)},
        "OS-RPE": dict.fromkeys(zones.ETDRS),
    },
    fluid_nl={"IRF": 12.3, "SRF": 0.0, "PED": 4.5},
    ms=MsFinding(outcome="indeterminate", score=-0.25, accuracy="An AUC of 0.7."),
    models=MODELS,
)


def sloppy():
    scan = tiny_scan(PatientBirthDate="1970.01.31", PatientSex="male", StudyTime="9 o'clock")
    scan.update(item(SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoë", StudyID="x" * 40))
    scan.private_block(0x0051, "DEVICE", create=True).add_new(0x01, "LO", "secret")
    return scan


def repeated_positions():
    return with_frames(tiny_scan(), [3, 3, 3])


def no_direction():
    scan = tiny_scan(PatientName="O\\Brien^Pat")
    plane = scan.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    plane.ImageOrientationPatient = [0] * 6
    return scan


def labels_for(scan):
    shape = (scan.NumberOfFrames, scan.Rows, scan.Columns)
    labels = np.random.default_rng(0).integers(0, 11, shape, np.uint8)
    labels[labels == 9] = 0  # an empty segment
    labels[1:2] = 0  # and an empty frame
    return labels


def write_all(scan, folder, **options):
    header = read_header(save(scan, folder / "source.dcm"))
    seg = build_seg(header, labels_for(scan), Eye.LEFT, "a" * 64)
    sr = build_sr(header, FINDINGS, seg, **({"report_ms": True} | options))
    pdf = build_pdf(header, b"%PDF-1.4\n", Eye.LEFT)
    return [save(each, folder / f"{each.Modality}.dcm") for each in (seg, sr, pdf)]


sources = pytest.mark.parametrize(
    "build",
    [
        tiny_scan,
        sloppy,
        repeated_positions,
        no_direction,
        lambda: with_frames(tiny_scan(), [5, 1, 0, 4, 2, 3]),
        lambda: without_patient_geometry(tiny_scan()),
        lambda: tiny_scan(LossyImageCompression="01"),
    ],
    ids=["plain", "sloppy", "repeated", "no direction", "shuffled", "no geometry", "lossy"],
)


@sources
def test_the_seg_lies_on_the_sources_own_frames(tmp_path, build):
    scan = build()
    seg, _, _ = write_all(scan, tmp_path)
    found = read_labels(seg, scan.SOPInstanceUID, scan.NumberOfFrames)
    assert np.array_equal(found, labels_for(scan))


@sources
def test_the_validators_find_no_error(tmp_path, build):
    paths = write_all(build(), tmp_path)
    assert [validator_errors(path) for path in paths] == [[], [], []]
    dump = subprocess.run([program("dsrdump", "dcmtk"), paths[1]], capture_output=True, check=True)
    assert b"E:" not in dump.stderr


def test_objects_are_filed_with_the_source_and_copy_nothing_private(tmp_path):
    scan = sloppy()
    for made in map(dcmread, write_all(scan, tmp_path)):
        assert (made.PatientName, made.PatientID) == ("Müller^Zoë", scan.PatientID)
        assert (made.StudyInstanceUID, made.PatientBirthDate) == (scan.StudyInstanceUID, "19700131")
        assert made.SeriesInstanceUID != scan.SeriesInstanceUID
        assert "left eye" in made.SeriesDescription
        assert not any(element.is_private for element in made.iterall())


def test_the_seg_names_its_segments_top_down_and_shares_the_frame_of_reference(tmp_path):
    scan = tiny_scan()
    seg = dcmread(write_all(scan, tmp_path)[0])
    assert seg.FrameOfReferenceUID == scan.FrameOfReferenceUID
    assert [each.SegmentLabel for each in seg.SegmentSequence] == [
        "RNFL", "GCIPL", "INL", "OPL", "ONL", "ISE", "OS-RPE", "IRF", "SRF", "PED",
    ]  # fmt: skip


def test_a_source_without_geometry_gets_the_one_orientation_that_ohif_does_not_mirror(tmp_path):
    seg = dcmread(write_all(without_patient_geometry(tiny_scan()), tmp_path)[0])
    plane = seg.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    assert plane.ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    assert "nominal" in seg.ContentDescription


@pytest.mark.parametrize("report_ms", [True, False])
def test_the_sr_holds_the_findings_and_the_score_only_if_asked(tmp_path, report_ms):
    path = write_all(tiny_scan(), tmp_path, report_ms=report_ms)[1]
    expected = reports.expected_numbers(FINDINGS.model_dump(), with_score=report_ms)
    assert reports.numbers(path) == expected
    assert len(expected) == len(list(FINDINGS.measurements())) - (not report_ms)
    assert expected["57109-1"] == 270.1
    words = reports.texts(dcmread(path))
    assert "research use" in words
    assert "outer nasal" in words
    assert ("An AUC of 0.7." in words) == ("not a diagnosis" in words) == report_ms


def test_the_sr_is_built_as_ohif_needs_it(tmp_path):
    sr = dcmread(write_all(tiny_scan(), tmp_path)[1])
    assert sr.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert sr.ConceptNameCodeSequence[0].CodeValue == codes.REPORT_TITLE.value
    assert {e.value for e in sr.iterall() if e.keyword == "ContinuityOfContent"} == {"SEPARATE"}
    assert sr.VerificationFlag == "UNVERIFIED"


def test_a_scan_that_failed_quality_gets_a_report_without_numbers(tmp_path):
    failed = Findings(
        outcome="analyzed", eye="R", quality=Quality(problems=["Dark."]), models=MODELS
    )
    path = save(build_sr(tiny_scan(), failed, None, report_ms=True), tmp_path / "sr.dcm")
    assert reports.numbers(path) == {}
    assert "Failed, so nothing was measured. Dark." in reports.texts(dcmread(path))
    assert validator_errors(path) == []
