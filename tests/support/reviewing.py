"""A scan to review, and the steps by which a reviewer mends it in a browser."""

import os
from dataclasses import dataclass

import numpy as np
from pydicom import dcmread

from ai.core.edits import Edits
from dicom_io.writing.tomogram import build_tomogram, make_conformant
from tests.support.builders import with_frames
from tests.support.site import Site
from worker.settings.model import Settings

PULL_PIXELS = 30


def reviewing_site(settings, database, analyzer):
    """A Site with the real models, whose route holds each result until it is signed."""
    settings = Settings(**dict(settings) | {"routes": [{"name": "all", "review": "required"}]})
    site = Site(settings, database, None)
    site.worker._analyzer = analyzer
    return site


def eye_to_review(volume):
    """A phantom with its frames reversed, or the real cube in the file that REVIEW_SCAN names."""
    if path := os.environ.get("REVIEW_SCAN"):
        return dcmread(path)
    backwards = range(len(volume.bscans) - 1, -1, -1)
    return with_frames(make_conformant(build_tomogram(volume)), backwards)


@dataclass(frozen=True)
class Mended:
    frame: int
    edits: Edits
    surfaces: np.ndarray  # the model's, as (frames, 8, columns)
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
    shape = draft["layout"]["frames"], 8, -1
    return Mended(frame, Edits(**draft["edits"]), surfaces.reshape(shape), draft["numbers"])


def corrected_labels(automatic, mended):
    """The automatic labels, with the RNFL grown up to the ILM that the browser sent."""
    (patch,) = mended.edits.surfaces
    assert (patch.frame, patch.surface) == (mended.frame, 0)
    labels = automatic.copy()
    for column, row in enumerate(patch.rows, patch.start):
        old = mended.surfaces[patch.frame - 1, 0, column]
        bottoms = np.arange(labels.shape[1], dtype=np.float32) + 0.5
        grown = (bottoms > np.float32(row)) & (bottoms <= old)
        labels[patch.frame - 1, grown, column] = labels[patch.frame - 1, :, column].any()
    assert (labels != automatic).sum() > 50
    return labels
