"""OHIF in Chromium, in front of an Orthanc."""

import base64
import json
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.support import peers

_DIST = Path(sys.prefix) / "ohif/package/dist"
_PLUGIN = Path(peers.DICOMWEB)
_SOURCE = {
    "name": "orthanc", "qidoRoot": "/dicom-web", "wadoRoot": "/dicom-web",
    "qidoSupportsIncludeField": True, "imageRendering": "wadors", "thumbnailRendering": "wadors",
    "enableStudyLazyLoad": True, "omitQuotationForMultipartRequest": True,
    "bulkDataURI": {"enabled": True},
}  # fmt: skip
_CONFIG = {
    "routerBasename": None, "extensions": [], "modes": [], "customizationService": {},
    "maxNumberOfWebWorkers": 1, "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [{
        "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
        "sourceName": "orthanc", "configuration": _SOURCE,
    }],
}  # fmt: skip
# OHIF's own versions of these files point at a public server and a CDN.
_REPLACED = {
    "/app-config.js": f"window.config = {json.dumps(_CONFIG)}",
    "/init-service-worker.js": "",
}
_FLAGS = [
    "--use-gl=angle", "--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic",
    *peers.CHROMIUM_OFFLINE,
]  # fmt: skip
_LABEL_MAP = "services.segmentationService.getSegmentations()[0]?.representationData.Labelmap"
_FRAMES = f"""() => {_LABEL_MAP}.imageIds.map(id => {{
    const image = cornerstone.cache.getImage(id);
    return [image.referencedImageId, new Uint8Array(image.voxelManager.getScalarData()).toBase64()];
}})"""


class _Site(SimpleHTTPRequestHandler):
    """The viewer and the DICOMweb server, under one origin."""

    def __init__(self, orthanc, *arguments):
        self._orthanc = orthanc
        super().__init__(*arguments, directory=_DIST)

    def do_GET(self):
        with suppress(ConnectionError):  # the browser moved on
            if self.path.startswith("/dicom-web"):
                self._relay()
            elif self.path in _REPLACED:
                self._answer(200, "text/javascript", _REPLACED[self.path].encode())
            else:
                self.path = self.path if Path(self.translate_path(self.path)).is_file() else "/"
                super().do_GET()

    def _relay(self):
        connection = HTTPConnection("127.0.0.1", self._orthanc.http_port)
        connection.request("GET", self.path, headers={"Accept": self.headers["Accept"]})
        answer = connection.getresponse()
        self._answer(answer.status, answer.getheader("Content-Type"), answer.read())
        connection.close()

    def _answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Viewer:
    def __init__(self, page, address):
        self.page, self._address = page, address
        page.set_default_timeout(180_000)  # only ends a hung test
        page.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")

    def open(self, study_uid):
        self.page.goto(f"http://{self._address}/viewer?StudyInstanceUIDs={study_uid}")
        self.page.wait_for_function(
            "window.services?.cornerstoneViewportService.getRenderingEngine()?.getViewports()[0]"
            "?.getImageData()"
        )

    def show(self, description):
        thumbnails = self.page.locator("[data-cy^=study-browser-thumbnail]")
        thumbnails.filter(has_text=description).first.dblclick()

    def overlay(self, source, side=""):
        """The label volume that OHIF lays on the source's frames."""
        self.show(f"{side} segmentation")
        self.page.click("[data-cy=yes-hydrate-btn]")
        self.page.wait_for_function(f"{_LABEL_MAP}?.imageIds?.length")
        labels = np.zeros((source.NumberOfFrames, source.Rows, source.Columns), np.uint8)
        for image_id, voxels in self.page.evaluate(_FRAMES):
            instance, number = image_id.split("/instances/")[1].split("/frames/")
            assert instance == source.SOPInstanceUID
            labels[int(number) - 1].flat = np.frombuffer(base64.b64decode(voxels), np.uint8)
        return labels

    def colors(self, count):
        return self.page.evaluate(
            """count => [...Array(count).keys()].map(
                k => services.segmentationService.getSegmentColor(
                services.viewportGridService.getActiveViewportId(),
                services.segmentationService.getSegmentations()[0].segmentationId, k + 1))""",
            count,
        )

    def text(self, description, first_words):
        self.show(description)
        pane = self.page.locator("[data-cy=viewport-pane]").filter(has_text=first_words)
        return pane.inner_text()


@contextmanager
def ohif(folder):
    """Start Orthanc and OHIF, and yield both."""
    chromium = peers.program("chromium", "chromium")
    if not (_DIST.exists() and _PLUGIN.exists()):
        pytest.skip("OHIF is missing: make viewer, and sudo apt-get install orthanc-dicomweb")
    address = ("127.0.0.1", peers.free_port())
    host = "{}:{}".format(*address)
    orthanc = peers.Orthanc(
        folder, Plugins=[str(_PLUGIN)], HttpCompressionEnabled=False, DicomWeb={"Host": host}
    )
    with ExitStack() as stack:
        stack.enter_context(orthanc)
        site = stack.enter_context(ThreadingHTTPServer(address, partial(_Site, orthanc)))
        Thread(target=site.serve_forever, daemon=True).start()
        stack.callback(site.shutdown)
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=chromium, args=_FLAGS
        )
        stack.callback(browser.close)
        page = browser.new_page(viewport={"width": 1400, "height": 850}, service_workers="block")
        yield orthanc, Viewer(page, host)
