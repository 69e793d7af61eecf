"""A scan to review, and the steps by which a reviewer mends it in a browser."""

import os
from dataclasses import dataclass, replace

import numpy as np
from pydicom import dcmread

from ai.core.anatomy import Eye
from ai.core.edits import Edits
from dicom_io.writing.tomogram import build_tomogram, make_conformant
from tests.support.builders import with_frames
from tests.support.site import Site
from worker.db.tables import Result
from worker.rendering.overlay import read_labels
from worker.settings.model import Settings

PULL_PIXELS = 30


def reviewing_site(settings, database, analyzer):
    """A Site with the real models, whose route holds each result until it is signed."""
    settings = Settings(**dict(settings) | {"routes": [{"name": "all", "review": "required"}]})
    site = Site(settings, database, None)
    site.worker._analyzer = analyzer
    return site


def eye_to_review(volume):
    """A phantom with its frames and columns reversed, or the cube that REVIEW_SCAN names."""
    if path := os.environ.get("REVIEW_SCAN"):
        return dcmread(path)
    backwards = range(len(volume.bscans) - 1, -1, -1)
    return with_frames(make_conformant(build_tomogram(replace(volume, eye=Eye.LEFT))), backwards)


@dataclass(frozen=True)
class Mended:
    frame: int
    edits: Edits
    surfaces: np.ndarray  # the model's, as (frames, 8, columns)
    lateral_mm: float
    numbers: dict


def mend_and_sign(browser, web):
    """Open scan 1 from the list, pull its ILM up beside the fovea, move its grid and sign it."""
    api = web.api_client("observer", "reader")
    browser.sign_in(web, "Dr Reed", "reviewer")
    browser.open(f"{web.url.rstrip('/')}/review")
    browser.type("n")
    browser.wait_for_viewer()
    frame, before = int(browser.text("#shown")), browser.text("#measures td")

    x, y = browser.find_ilm(0.47)
    browser.drag((x, y), (x, y - 10), (x, y - PULL_PIXELS))
    browser.wait_for_text("#changes", f"ILM in frame {frame}")
    np.testing.assert_allclose(browser.find_ilm(0.47), (x, y - PULL_PIXELS), atol=3)
    assert float(browser.text("#measures td")) > float(before)

    browser.type("g")
    browser.drag(browser.point_in("#bscan", 0.46, 0.5))
    browser.wait_for_text("#changes", "grid")
    draft = api.get("/api/v1/scans/1/review").json()
    assert (
        browser.text("#measures td") == f"{draft['numbers']['thickness_um']['total']['center']:.1f}"
    )
    surfaces = np.frombuffer(api.get("/api/v1/scans/1/review/surfaces").content, "<f4")
    browser.type("s", "Enter")
    browser.wait_for_text("main", "Signed scan #1.")
    edits, layout = Edits(**draft["edits"]), draft["layout"]
    surfaces = surfaces.reshape(layout["frames"], 8, -1)
    return Mended(frame, edits, surfaces, layout["lateral_mm"], draft["numbers"])


def checked_correction(site, cube, mended):
    """Return the signed SEG's labels, having checked that they are the automatic ones with the
    RNFL grown up to the ILM that the browser sent.
    """
    segs = (site.settings.data_dir / each.files["seg"] for each in site.rows(Result))
    automatic, signed = (read_labels(e, cube.SOPInstanceUID, cube.NumberOfFrames) for e in segs)
    (patch,) = mended.edits.surfaces
    assert (patch.frame, patch.surface) == (mended.frame, 0)
    expected, bottoms = automatic.copy(), np.arange(cube.Rows, dtype=np.float32) + 0.5
    for column, row in enumerate(patch.rows, patch.start):
        old = mended.surfaces[patch.frame - 1, 0, column]
        expected[patch.frame - 1, (bottoms > np.float32(row)) & (bottoms <= old), column] = 1
    assert (expected != automatic).sum() > 50
    # Further out, the area that is left blank about the optic disc has moved with the grid.
    mm = (np.arange(cube.Columns) - mended.edits.center.column) * mended.lateral_mm
    assert np.argwhere((signed != expected) & (abs(mm) < 2.5)).tolist() == []
    return signed
