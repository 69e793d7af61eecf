"""The conformance statement's tables, against what the code does."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from ai.comparison.inter_eye import compare_eyes
from ai.core.anatomy import Eye, Fluid, Layer
from dicom_io.core.sop_classes import HEIGHT_MAP_STORAGE
from dicom_io.network import callers, shares, tcp_acceptor
from dicom_io.network.configuration import MAX_IN_MESSAGE
from dicom_io.network.limits import MAX_MESSAGE_BYTES, MIN_PROGRESS_BYTES
from dicom_io.reading import limits, scan_size
from dicom_io.reading.acquisition import Reference
from dicom_io.reading.decoder import MAX_DECODED_BYTES, SYNTAXES
from dicom_io.reading.files import read_header
from dicom_io.reading.pixels import is_lossy, read_frames
from dicom_io.reading.scan import read_scan
from dicom_io.seg.building import build_seg
from dicom_io.writing.codes import SEGMENT_STYLES
from dicom_io.writing.comparison import build_comparison
from dicom_io.writing.pdf import build_pdf
from dicom_io.writing.rejection import build_notice, build_rejection
from dicom_io.writing.secondary_capture import build_capture
from dicom_io.writing.sr import build_sr
from dicom_io.writing.tomogram import build_tomogram
from tests.support import reports
from tests.support.builders import noise_volume, save, tiny_scan
from tests.support.peers import program, validator_errors
from worker.core.enums import RESULT_KINDS
from worker.health.acceptance import SOP_CLASSES
from worker.pipeline.ophthalmic_objects import build_ophthalmic

STATEMENT = (Path(__file__).parents[2] / "docs/conformance.md").read_text()
ENCODERS = {
    uid.ImplicitVRLittleEndian: "dcmconv +ti",
    uid.ExplicitVRLittleEndian: "dcmconv +te",
    uid.DeflatedExplicitVRLittleEndian: "dcmconv +td",
    uid.ExplicitVRBigEndian: "dcmconv +tb",
    uid.RLELossless: "dcmcrle",
    uid.JPEGLossless: "dcmcjpeg +el",
    uid.JPEGLosslessSV1: "dcmcjpeg +e1",
    uid.JPEGLSLossless: "dcmcjpls",
    uid.JPEGBaseline8Bit: "dcmcjpeg +eb +q 99",
    uid.JPEGExtended12Bit: "dcmcjpeg +ee +be +q 99",
    uid.JPEGLSNearLossless: "dcmcjpls +en",
}


def table(heading):
    section = re.split(r"\n#+ ", STATEMENT.split(f"# {heading}\n")[1])[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")]
    return rows[1:]


def class_name(sop_class):
    return "Height Map Segmentation" if sop_class == HEIGHT_MAP_STORAGE else sop_class.name


@pytest.fixture(scope="module")
def made(analysis, phantom, tmp_path_factory):
    source = read_scan(save(build_tomogram(phantom.volume), tmp_path_factory.mktemp("a") / "a"))
    scan, findings = tiny_scan(), analysis.findings
    seg = build_seg(scan, scan.pixel_array % 11, Eye.RIGHT, "a")
    both = compare_eyes(findings, findings), (Reference.to(scan), Reference.to(tiny_scan()))
    return {
        "seg": seg,
        "sr": build_sr(scan, findings, seg, report_ms=True),
        "pdf": build_pdf(scan, b"%PDF", Eye.RIGHT, both[1][1]),
        **build_ophthalmic(RESULT_KINDS, source, analysis, findings, "a", ()),
        "comparison": build_comparison(scan, *both, "a"),
        "sc": build_capture(scan, [Image.new("RGB", (8, 8))] * 2, Eye.RIGHT),
        "rejection": build_rejection([seg, build_pdf(scan, b"%PDF", Eye.RIGHT, None)]),
        "notice": build_notice(scan, b"%PDF", list(Eye), [seg]),
    }


def test_statuses_and_transfer_syntaxes_are_as_stated():
    statuses = (
        callers.SUCCESS,
        callers.NOT_AUTHORIZED,
        callers.OUT_OF_RESOURCES,
        callers.CANNOT_UNDERSTAND,
    )
    assert [row[0] for row in table("Statuses")] == [f"`0x{each:04X}`" for each in statuses]
    assert [row[0] for row in table("Transfer syntaxes")] == list(SYNTAXES)


def test_the_limits_are_as_stated():
    def stated(heading):
        units = {"kB": 1 << 10, "MB": 1 << 20}
        cells = (row[1].replace(",", "").partition(" ") for row in table(heading))
        return [int(number) * units.get(unit, 1) for number, _, unit in cells]

    assert stated("Limits on an object") == [
        limits.MAX_BYTES, limits.MAX_INFLATED_BYTES, limits.MAX_ATTRIBUTE_BYTES, limits.MAX_DEPTH,
        *vars(limits.MAX_IN_OBJECT).values(), limits.MAX_TOP_LEVEL_ELEMENTS,
        limits.MAX_TEXT_BYTES, limits.MAX_NUMBER_BYTES,
    ]  # fmt: skip
    assert stated("Limits on a scan") == [
        limits.MAX_FRAMES, limits.MAX_ITEMS_IN_SCAN, scan_size.MAX_PIXELS,
        scan_size.MAX_UNPACKED_PIXELS, scan_size.MAX_PIXEL_BYTES, scan_size.MAX_ASCANS,
        scan_size.MAX_BSCAN_PIXELS, scan_size.MAX_BSCAN_MM2, scan_size.MAX_SCAN_MM2,
    ]  # fmt: skip
    assert stated("Limits on a peer") == [
        tcp_acceptor.HANDSHAKE_S, shares.MAX_HANDSHAKES, shares.MAX_CONNECTIONS,
        shares.MAX_UNKNOWN_CALLERS, shares.MAX_ASSOCIATIONS, shares.MAX_ASSOCIATIONS // 2,
        MIN_PROGRESS_BYTES, MAX_MESSAGE_BYTES, MAX_IN_MESSAGE.items, MAX_IN_MESSAGE.elements,
    ]  # fmt: skip
    assert f"decompressed only up to {MAX_DECODED_BYTES >> 20} MB" in STATEMENT


@pytest.mark.parametrize(("syntax", "name", "lossy"), table("Transfer syntaxes"))
def test_each_syntax_is_decoded_and_counts_as_lossy_as_stated(tmp_path, syntax, name, lossy):
    volume = noise_volume(shape=(2, 64, 64))
    scan = build_tomogram(volume)
    if syntax not in ENCODERS:
        scan.compress(syntax, **({"j2k_psnr": [50]} if syntax == uid.JPEG2000 else {}))
    path = save(scan, tmp_path / "scan.dcm")
    if syntax in ENCODERS:
        encoder, *options = ENCODERS[syntax].split()
        subprocess.run([program(encoder, "dcmtk"), *options, path, path], check=True)
    header = read_header(path)
    assert header.file_meta.TransferSyntaxUID == syntax
    error = np.abs(read_frames(path, header).astype(int) - volume.bscans).max()
    assert error <= (0 if lossy == "No" else 5)
    header.LossyImageCompression = ""
    assert is_lossy(header) == (lossy != "No")
    header.LossyImageCompression = "00"
    assert is_lossy(header) == (lossy == "Always")


def test_created_objects_are_as_stated_and_pass_the_validators(made, tmp_path):
    assert table("Objects that are created") == [
        [
            f"`{kind}`",
            f"{each.SOPClassUID} {re.sub('( Image)? Storage', '', class_name(each.SOPClassUID))}",
            str(each.SeriesNumber),
            each.file_meta.TransferSyntaxUID,
        ]
        for kind, each in made.items()
    ]
    assert {kind: made[kind].SOPClassUID for kind in SOP_CLASSES} == SOP_CLASSES
    for kind, each in made.items():
        path = save(each, tmp_path / kind)
        if kind not in ("grid", "map", "heights"):  # classes that dciodvfy does not know
            assert validator_errors(path) == []
        if each.Modality in ("SR", "KO"):
            dump = subprocess.run(
                [program("dsrdump", "dcmtk"), path], capture_output=True, check=True
            )
            assert b"E:" not in dump.stderr


def test_the_segments_are_as_stated(made):
    assert table("Segments") == [
        [
            str(each.SegmentNumber),
            each.SegmentLabel,
            f"{kind.CodingSchemeDesignator} {kind.CodeValue}",
            ", ".join(map(str, SEGMENT_STYLES[each.SegmentLabel].rgb)),
        ]
        for each in made["seg"].SegmentSequence
        for kind in each.SegmentedPropertyTypeCodeSequence
    ]


def test_the_sr_codes_and_units_are_as_stated(made):
    stated = {
        (
            scheme,
            code.replace("<layer>", layer).replace("<fluid>", fluid).replace("<side>", side),
            unit,
        )
        for scheme, codes, unit, _ in table("Numbers in the SRs")
        for code in re.findall("`(.+?)`", codes)
        for layer in Layer
        for fluid in Fluid
        for side in ("SU", "NA", "IN", "TE")
    }
    assert stated == {
        (name.CodingSchemeDesignator, name.CodeValue, unit.CodeValue)
        for kind in ("sr", "comparison")
        for item in reports.items(made[kind])
        if item.ValueType == "NUM"
        for name in item.ConceptNameCodeSequence
        for unit in item.MeasuredValueSequence[0].MeasurementUnitsCodeSequence
    }
