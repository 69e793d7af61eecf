"""What a clinician sees in OHIF."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread

from ai.core.anatomy import SEGMENTS, Eye
from ai.datasets.phantom import make_phantom
from dicom_io.network.storage_scu import Peer, store
from dicom_io.seg.building import build_seg
from dicom_io.writing.codes import SEGMENT_STYLES
from dicom_io.writing.tomogram import build_tomogram, make_conformant
from tests.support import browsers, peers, reports
from tests.support.builders import (
    noise_volume,
    on_localizer,
    save,
    with_frames,
    without_patient_geometry,
)
from tests.support.command import Service
from tests.support.console import console
from tests.support.reviewing import checked_correction, eye_to_review, mend_and_sign, reviewing_site
from tests.support.viewer import ohif
from worker.rendering.overlay import read_labels


def test_a_scan_sent_to_the_service_opens_with_its_overlay_and_its_numbers(tmp_path):
    eye = make_phantom((25, 288, 256), Eye.LEFT, cyst=True)
    cube = with_frames(make_conformant(build_tomogram(eye.volume)), range(24, -1, -1))
    with ohif(tmp_path / "orthanc") as (orthanc, viewer):
        service = Service(tmp_path, orthanc.port, objects='["seg", "sr", "pdf", "sc"]')
        with service.running():
            assert peers.storescu(service.port, save(cube, tmp_path / "cube.dcm")).returncode == 0
            peers.wait_for(lambda: service.logged("sc stored"), "the last object")
        held = {dcmread(path).Modality: path for path in orthanc.download_all(tmp_path / "held")}
        viewer.open(cube.StudyInstanceUID)
        overlay, colors = viewer.overlay(cube), viewer.colors(len(SEGMENTS))
        text = viewer.text("left eye measurements", "Key numbers")

    assert [peers.validator_errors(held[kind]) for kind in ("SEG", "SR", "DOC", "OT")] == [[]] * 4
    assert np.array_equal(overlay, read_labels(held["SEG"], cube.SOPInstanceUID, 25))
    assert colors == [[*SEGMENT_STYLES[each].rgb, 255] for each in SEGMENTS]
    # The cyst is off centre on every axis, and dark: only the true overlay lies on it.
    cyst = overlay == 8
    assert cube.pixel_array[cyst].mean() < 30
    assert all(cube.pixel_array[np.flip(cyst, axis)].mean() > 45 for axis in range(3))
    (result,) = service.audit("results")
    on_screen = [float(n) for n in re.findall(r": (-?[\d.]+) ?(?:um|mm3|nL)$", text, re.MULTILINE)]
    assert sorted(on_screen) == sorted(reports.expected_numbers(result, with_score=False).values())
    assert f"center subfield thickness: {result['thickness_um']['total']['center']:g} um" in text


def test_sources_that_a_plain_seg_would_mirror_or_shift_get_their_exact_overlay(tmp_path):
    odd, tilted = noise_volume(shape=(5, 101, 99)), noise_volume(Eye.LEFT)
    sources = [
        without_patient_geometry(on_localizer(build_tomogram(odd), 180)),
        build_tomogram(replace(tilted, raster=replace(tilted.raster, angle_deg=7))),
    ]
    plane = sources[1].SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    plane.ImageOrientationPatient = [round(each, 3) for each in plane.ImageOrientationPatient]
    with ohif(tmp_path / "orthanc") as (orthanc, viewer):
        for source in sources:
            labels = source.pixel_array % 11
            for each in (source, build_seg(source, labels, Eye.LEFT, "a")):
                store(
                    Peer("PACS", "127.0.0.1", orthanc.port),
                    "OCTOPACS",
                    save(each, tmp_path / "sent"),
                )
            viewer.open(source.StudyInstanceUID)
            assert np.array_equal(viewer.overlay(source), labels)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_surface_mended_in_the_console_reaches_ohif_voxel_for_voxel(
    service_settings, configure, database, analyzer, small_cube, stub_pages, tmp_path
):
    site = reviewing_site(service_settings, database, analyzer)
    site.send(cube := eye_to_review(small_cube))
    with console(site.settings, database) as web, browsers.chromium(web) as new_window:
        mended = mend_and_sign(new_window(), web)
    site.work()
    with ohif(tmp_path / "orthanc") as (orthanc, viewer):
        site.settings = configure(destinations=[orthanc.as_destination()])
        site.deliver()
        viewer.open(cube.StudyInstanceUID)
        overlay = viewer.overlay(cube)

    assert np.array_equal(overlay, checked_correction(site, cube, mended))
