"""API routes for a scan's images and PDF report."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, TypeVar

from fastapi import APIRouter, HTTPException, Response
from pydicom import dcmread

from ai.core.findings import Findings
from dicom_io.core.errors import ReadError
from worker.audit.filters import Number
from worker.console.auth import Reader, User
from worker.console.scan_files import ScanFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event

if TYPE_CHECKING:
    from worker.rendering.console_images import Bscans
    from worker.rendering.pictures import Pictures

router = APIRouter(prefix="/scans/{scan}", tags=["pictures"])

T = TypeVar("T")
_DECODING, _DRAWING = Lock(), Lock()  # decode one volume at a time; matplotlib is not thread-safe
# The last scans shown, by the paths of their source and SEG, whose content never changes.
_decoded: OrderedDict[tuple[Path, Path | None], "Bscans"] = OrderedDict()
_MAX_DECODED = 3


class Png(Response):
    media_type = "image/png"


class Pdf(Response):
    media_type = "application/pdf"


@router.get("/frames/{frame}.png", name="bscan", response_class=Png)
def bscan(user: Reader, scan: Number, frame: Number) -> Png:
    """Get one B-scan as a PNG. Frames are numbered from 1, as in the source object."""
    return Png(_load_bscans(user, scan, frame).frame_png(frame - 1))


@router.get("/overlays/{frame}.png", name="overlay", response_class=Png)
def overlay(user: Reader, scan: Number, frame: Number) -> Png:
    """Get one B-scan's segmentation as a PNG of the same size, transparent where unlabeled."""
    _or_404((bscans := _load_bscans(user, scan, frame)).labels)
    return Png(bscans.overlay(frame - 1))


@router.get("/maps.png", name="maps", response_class=Png)
def maps(user: Reader, scan: Number) -> Png:
    """Get the total and GCIPL thickness maps as one PNG."""
    from worker.rendering.console_images import render_maps

    findings, pictures = _load_pictures(user, scan)
    with _DRAWING:
        return Png(render_maps(findings, pictures, _or_404(findings.eye)))


@router.get("/thinning.png", name="thinning", response_class=Png)
def thinning(user: Reader, scan: Number) -> Png:
    """Get the thinning map that underlies the MS research score, as a PNG."""
    from worker.rendering.console_images import render_thinning

    findings, pictures = _load_pictures(user, scan)
    _or_404(pictures.thinning)
    with _DRAWING:
        return Png(render_thinning(pictures, _or_404(findings.eye)))


@router.get("/report.pdf", name="report", response_class=Pdf)
def report(user: Reader, scan: Number) -> Response:
    """Download the PDF report that is sent to the PACS. The audit trail records an export."""
    files = ScanFiles.of(user, scan)
    pdf = _or_404(_try_read(_read_pdf, files.check(user, scan, files.pdf)))
    with user.database.begin() as session:
        pairs = session.merge(_or_404(files.result), load=False).comparisons
        scan_ids = {eye.scan_id for each in pairs for eye in (each.right, each.left)}
        record_event(session, Action.EXPORT, {scan, *scan_ids}, of="report")
    return Pdf(pdf, headers={"Content-Disposition": f'attachment; filename="report-{scan}.pdf"'})


def _or_404(value: T | None) -> T:
    if value is None:
        raise HTTPException(404, "That file was never made, or has been deleted or damaged.")
    return value


def _try_read(reader: Callable[[Path], T], path: Path | None) -> T | None:
    with suppress(Exception):  # pydicom and numpy raise many error types on a damaged file
        return reader(path) if path else None
    return None


def _read_pdf(path: Path) -> bytes | None:
    """Return the PDF inside an Encapsulated PDF object, or None if it is truncated."""
    document = dcmread(path)
    pdf: bytes = document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
    return pdf if len(pdf) == document.EncapsulatedDocumentLength else None


def _load_bscans(user: User, scan: int, frame: int) -> "Bscans":
    files = ScanFiles.of(user, scan)
    source = _or_404(files.source if frame <= files.frames else None)
    user.record_view("pictures", [scan], in_parts=True)
    try:
        with _DECODING:
            if (key := (source, files.seg)) not in _decoded:
                from worker.rendering.console_images import Bscans

                intact, seg = (files.check(user, scan, each) for each in key)
                _decoded[key] = Bscans.read(_or_404(intact), seg)
                if len(_decoded) > _MAX_DECODED:
                    _decoded.popitem(last=False)
            _decoded.move_to_end(key)
            return _decoded[key]
    except ReadError as error:
        raise HTTPException(422, str(error)) from None


def _load_pictures(user: User, scan: int) -> tuple[Findings, "Pictures"]:
    from worker.rendering.pictures import Pictures

    files = ScanFiles.of(user, scan)
    pictures = _or_404(_try_read(Pictures.load_npz, files.pictures))
    user.record_view("pictures", [scan], in_parts=True)
    return Findings.model_validate(_or_404(files.result).findings), pictures
