"""API routes for a scan's images and PDF report."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from fastapi import APIRouter, Response
from numpy.typing import NDArray
from pydantic import BaseModel
from pydicom import Dataset, dcmread

from ai.core.findings import Findings
from dicom_io.reading.files import read_header
from dicom_io.reading.header import pixel_spacing
from dicom_io.reading.localizer import localizer_uid
from worker.audit.filters import Number
from worker.console.auth import Reader, User
from worker.console.report_views import load_views
from worker.console.scan_files import DecodedFiles, ScanFiles, or_404
from worker.core.enums import AnalysisKind
from worker.db.tables import Scan
from worker.rendering.bscan_paths import trace_bscans
from worker.rendering.bscan_pixels import BscanPixels
from worker.rendering.console_images import (
    render_figures,
    render_frame,
    render_maps,
    render_overlay,
    render_thinning,
)
from worker.rendering.fundus import read_fundus
from worker.rendering.overlay import read_labels
from worker.rendering.pictures import Pictures
from worker.rendering.png_writer import to_png
from worker.results.studies import select_localizer
from worker.storage.integrity import intact_path
from worker.trail.actions import Action
from worker.trail.writing import record_event

router = APIRouter(prefix="/scans/{scan}", tags=["pictures"])

T = TypeVar("T")
_LABELS = DecodedFiles[NDArray[np.uint8]]()


class PixelLayout(BaseModel, frozen=True):
    """The size of a scan's B-scans. `spacings_mm` is null if the header has none usable."""

    frames: int
    rows: int
    columns: int
    spacings_mm: list[tuple[float, float]] | None  # each frame's own, axial and lateral


class FundusLines(BaseModel, frozen=True):
    """Each frame's path as (x, y, x, y...), in fractions of the photograph's width and height."""

    lines: Sequence[Sequence[float]] | None


class Octets(Response):
    media_type = "application/octet-stream"


class Png(Response):
    media_type = "image/png"


class Pdf(Response):
    media_type = "application/pdf"


@router.get("/frames/{frame}.png", name="bscan", response_class=Png)
def bscan(user: Reader, scan: Number, frame: Number) -> Png:
    """Get one B-scan as a PNG. Frames are numbered from 1, as in the source object."""
    return Png(render_frame(_load_pixels(user, scan, frame)[1], frame - 1))


@router.get("/overlays/{frame}.png", name="overlay", response_class=Png)
def overlay(user: Reader, scan: Number, frame: Number) -> Png:
    """Get one B-scan's segmentation as a PNG of the same size, transparent where unlabeled."""
    files, pixels = _load_pixels(user, scan, frame)
    seg = files.root / or_404(files.seg)
    read = partial(read_labels, source_uid=pixels.header.SOPInstanceUID, frames=files.frames)
    labels = _LABELS.get(seg, lambda: or_404(_try_read(read, files.checked(files.seg))))
    return Png(render_overlay(pixels, labels[frame - 1]))


@router.get("/pixels", name="pixel_layout")
def pixel_layout(user: Reader, scan: Number) -> PixelLayout:
    """Get the number, size and pixel spacing of the B-scans."""
    pixels = _load_pixels(user, scan)[1]
    frames, rows, columns = pixels.frames.shape
    return PixelLayout(
        frames=frames,
        rows=rows,
        columns=columns,
        spacings_mm=pixel_spacing(pixels.header).tolist() if pixels.spacing_mm else None,
    )


@router.get("/pixels/{frame}", name="bscan_pixels", response_class=Octets)
def bscan_pixels(user: Reader, scan: Number, frame: Number) -> Octets:
    """Get one B-scan at its own resolution: a byte for each pixel, row by row."""
    return Octets(_load_pixels(user, scan, frame)[1].gray(frame - 1).tobytes())


@router.get("/projection", name="projection", response_class=Octets)
def projection(user: Reader, scan: Number) -> Octets:
    """Get the en-face projection: a byte for each A-scan, frame by frame."""
    return Octets(_load_pixels(user, scan)[1].projection.tobytes())


@router.get("/fundus", name="fundus_lines")
def fundus_lines(user: Reader, scan: Number) -> FundusLines:
    """Get where each B-scan lies on the fundus photograph. `lines` is null if there is none."""
    tomogram = _load_pixels(user, scan)[1].header
    path = _find_fundus(user, scan, tomogram)
    return FundusLines(lines=_try_read(lambda it: trace_bscans(tomogram, read_header(it)), path))


@router.get("/fundus.png", name="fundus", response_class=Png)
def fundus(user: Reader, scan: Number) -> Png:
    """Get the fundus photograph that the scan refers to, as a PNG."""
    path = _find_fundus(user, scan, _load_pixels(user, scan)[1].header)
    return Png(to_png(or_404(_try_read(read_fundus, path))))


@router.get("/views/{view}.png", name="view", response_class=Png)
def figures(user: Reader, scan: Number, view: AnalysisKind) -> Png:
    """Get the figures of the report's retina page, or of its optic nerve page (`ms`), as a PNG."""
    views = load_views(user, scan, with_pictures=True).views
    return Png(render_figures(or_404(next((e for e, _ in views if e.kind == view), None))))


@router.get("/maps.png", name="maps", response_class=Png)
def maps(user: Reader, scan: Number) -> Png:
    """Get a cube's total and GCIPL thickness maps as one PNG."""
    return Png(render_maps(*_load_pictures(user, scan)))


@router.get("/thinning.png", name="thinning", response_class=Png)
def thinning(user: Reader, scan: Number) -> Png:
    """Get the thinning map that underlies the MS research score, as a PNG."""
    findings, pictures = _load_pictures(user, scan)
    or_404(pictures.thinning)
    return Png(render_thinning(findings, pictures))


@router.get("/report.pdf", name="report", response_class=Pdf)
def report(user: Reader, scan: Number) -> Response:
    """Download the PDF report that is sent to the PACS. The audit trail records an export."""
    files = ScanFiles.of(user, scan)
    pdf = or_404(_try_read(_read_pdf, files.checked(files.pdf)))
    with user.database.begin() as session:
        pairs = session.merge(or_404(files.result), load=False).comparisons
        scan_ids = {eye.scan_id for each in pairs for eye in (each.right, each.left)}
        record_event(session, Action.EXPORT, {scan, *scan_ids}, of="report")
    return Pdf(pdf, headers={"Content-Disposition": f'attachment; filename="report-{scan}.pdf"'})


def _try_read(reader: Callable[[Path], T], path: Path | None) -> T | None:
    with suppress(Exception):  # pydicom and numpy raise many error types on a damaged file
        return reader(path) if path else None
    return None


def _read_pdf(path: Path) -> bytes | None:
    """Return the PDF inside an Encapsulated PDF object, or None if it is truncated."""
    document = dcmread(path)
    pdf: bytes = document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
    return pdf if len(pdf) == document.EncapsulatedDocumentLength else None


def _load_pixels(user: User, scan: int, frame: int = 1) -> tuple[ScanFiles, BscanPixels]:
    files = ScanFiles.of(user, scan)
    or_404(files.source if frame <= files.frames else None)
    user.record_view("pictures", [scan], in_parts=True)
    return files, files.pixels()


def _find_fundus(user: User, scan: int, tomogram: Dataset) -> Path | None:
    """Return the intact file of the photograph that a scan refers to, if its study has it."""
    with user.database.begin() as session:
        query = select_localizer(session.get_one(Scan, scan), localizer_uid(tomogram))
        found = session.execute(query).first()
    root = user.site.settings.data_dir
    return intact_path(user.site.database, root, found.id, found.path) if found else None


def _load_pictures(user: User, scan: int) -> tuple[Findings, Pictures]:
    files = ScanFiles.of(user, scan)
    pictures = or_404(_try_read(Pictures.load_npz, files.checked(files.pictures)))
    user.record_view("pictures", [scan], in_parts=True)
    return Findings.model_validate(or_404(files.result).findings), pictures
