"""A site's scans with corrected SEGs, from the folder to a fine-tuned and evaluated model."""

import json
import shutil

import numpy as np
import pytest
from pydicom import dcmread

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from ai.datasets.phantom import make_phantom
from ai.segmentation.result import layer_labels
from dicom_io.seg.building import build_seg
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import save, with_frames
from tests.support.command import octopacs
from worker.offline import site_labels

EYE = make_phantom((3, 256, 128))
ORDER = [1, 2, 0]


def write_person(folder, patient):
    """Write a scan with shuffled frames, and a SEG that leaves the last frame unlabelled."""
    folder.mkdir(parents=True)
    scan = with_frames(build_tomogram(EYE.volume), ORDER)
    scan.PatientID = patient
    labels = np.stack([layer_labels(EYE.surfaces[k], 256) for k in ORDER])
    labels[2] = 0
    save(build_seg(scan, labels, Eye.RIGHT, "a" * 64), folder / "seg.dcm")
    save(scan, folder / "scan.dcm")


@pytest.fixture
def site(tmp_path):
    write_person(tmp_path / "data/site/train/p1", "SECRET1")
    write_person(tmp_path / "data/site/test/p2", "SECRET2")
    return tmp_path / "data/site"


def relabel(path, names):
    seg = dcmread(path)
    for segment in seg.SegmentSequence:
        segment.SegmentLabel = names(segment.SegmentLabel)
    seg.save_as(path)


def test_labelled_frames_come_back_with_their_surfaces_and_neighbours(site):
    relabel(site / "train/p1/seg.dcm", str.lower)
    assert site_labels.split(site) == (["p1"], ["p2"])
    examples = list(site_labels.examples(site, ["p1"]))
    assert [example.index for example in examples] == [1, 2]
    for example in examples:
        assert (example.stack == EYE.volume.bscans).all()
        assert (example.highest == example.lowest).all()
        assert np.abs(example.highest - EYE.surfaces[example.index]).max() <= 0.5


def edited(change):
    def spoil(inside):
        seg = dcmread(inside / "seg.dcm")
        change(seg)
        seg.save_as(inside / "seg.dcm")

    return spoil


def flip(seg):
    plane = seg.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    plane.ImageOrientationPatient = [-1, 0, 0, 0, 1, 0]


def forget_frames(seg):
    for frame in seg.PerFrameFunctionalGroupsSequence:
        del frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber


def overlap(seg):
    seg.PixelData = b"\xff" * len(seg.PixelData)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda inside: relabel(inside / "seg.dcm", "Segment {}".format), "unknown"),
        (lambda inside: (inside / "scan.dcm").unlink(), "exactly one scan"),
        (lambda inside: (inside / "seg.dcm").unlink(), "no SEG"),
        (lambda inside: (inside / "seg.dcm").write_bytes(b"0"), "seg.dcm: "),
        (lambda inside: shutil.copy(inside / "seg.dcm", inside / "b.dcm"), "the corrected one"),
        (edited(flip), "flipped"),
        (edited(forget_frames), "frames"),
        (edited(overlap), "GCIPL and RNFL overlap"),
    ],
)
def test_labels_that_cannot_be_placed_are_refused(site, spoil, cause):
    spoil(site / "train/p1")
    with pytest.raises(UserError, match=cause):
        list(site_labels.examples(site, ["p1"]))


def test_one_patient_id_in_two_folders_is_refused(site):
    write_person(site / "test/p3", "SECRET1")
    with pytest.raises(UserError, match="same patient") as error:
        site_labels.split(site)
    assert "SECRET" not in str(error.value)


def test_a_site_fine_tunes_and_evaluates_from_the_command_line(site, tmp_path):
    (tmp_path / "ours.toml").write_text(
        "steps = 2\nlearning_rate = 1e-5\nfrozen_steps = 2\nbatches = [[2, 64, 32]]\n"
        'sets = [{kind = "dicom", folder = "site", share = 1}]'
    )
    done = octopacs("train", "ours.toml", "--data", "data", "--from", "shipped", "--out", "model")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "model/loss.png").stat().st_size > 5000

    done = octopacs("evaluate", "--data", "data", "--model", "model", "--out", "page", "--record")
    assert done.returncode == 0, done.stderr
    assert "retouch: not tested" in done.stdout
    assert (tmp_path / "page/overlays.png").stat().st_size > 5000
    card = (tmp_path / "model/card.json").read_text()
    assert "SECRET" not in card
    assert json.loads(card)["validated_makes"] == []
    recorded = json.loads(card)["accuracy"]["site"]
    assert recorded["figures"]["Site: surfaces"]["This model"]["mean error, px"] < 1.5

    (site / "train/p1").rename(site / "test/p1")
    done = octopacs("evaluate", "--data", "data", "--model", "model")
    assert (done.returncode, "training used p1" in done.stderr) == (1, True)
