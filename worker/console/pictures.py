"""B-scans, overlays, maps and the report."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, TypeVar

from fastapi import APIRouter, HTTPException, Response
from pydicom import dcmread

from ai.core.findings import Findings
from dicom_io.core.errors import ReadError
from worker.audit.filters import Number
from worker.console.scan_files import ScanFiles
from worker.console.visitors import Reader, Visitor
from worker.trail.actions import Action
from worker.trail.writing import record_event

if TYPE_CHECKING:
    from worker.rendering.browsing import Bscans
    from worker.rendering.pictures import Pictures

router = APIRouter(prefix="/scans/{scan}", tags=["pictures"])

T = TypeVar("T")
_DECODING, _DRAWING = Lock(), Lock()  # one cube at a time; and matplotlib is not thread-safe


class Png(Response):
    media_type = "image/png"


class Pdf(Response):
    media_type = "application/pdf"


@router.get("/frames/{frame}.png", name="bscan", response_class=Png)
def bscan(visitor: Reader, scan: Number, frame: Number) -> Png:
    """One B-scan, by its frame number in the source."""
    return Png(_bscans(visitor, scan, frame).grey(frame - 1))


@router.get("/overlays/{frame}.png", name="overlay", response_class=Png)
def overlay(visitor: Reader, scan: Number, frame: Number) -> Png:
    """Its segmentation, at the same size, and transparent elsewhere."""
    _needed((bscans := _bscans(visitor, scan, frame)).labels)
    return Png(bscans.overlay(frame - 1))


@router.get("/maps.png", name="maps", response_class=Png)
def maps(visitor: Reader, scan: Number) -> Png:
    """Total and GCIPL thickness."""
    from worker.rendering.browsing import maps_picture

    findings, pictures = _kept(visitor, scan)
    with _DRAWING:
        return Png(maps_picture(findings, pictures, _needed(findings.eye)))


@router.get("/thinning.png", name="thinning", response_class=Png)
def thinning(visitor: Reader, scan: Number) -> Png:
    """The map behind the MS research score."""
    from worker.rendering.browsing import thinning_picture

    findings, pictures = _kept(visitor, scan)
    _needed(pictures.thinning)
    with _DRAWING:
        return Png(thinning_picture(pictures, _needed(findings.eye)))


@router.get("/report.pdf", name="report", response_class=Pdf)
def report(visitor: Reader, scan: Number) -> Response:
    """The page that a PACS gets."""
    shelf = ScanFiles.of(visitor, scan)
    pdf = _needed(_read(_whole_pdf, shelf.pdf))
    with visitor.database.begin() as session:
        pairs = session.merge(_needed(shelf.result), load=False).comparisons
        shown = {eye.scan_id for each in pairs for eye in (each.right, each.left)}
        record_event(session, Action.EXPORT, {scan, *shown}, of="report")
    return Pdf(
        pdf,
        headers={"Content-Disposition": f'attachment; filename="report-{scan}.pdf"'},
    )


def _needed(value: T | None) -> T:
    if value is None:
        raise HTTPException(404, "It was never made, or its file is deleted or damaged.")
    return value


def _read(reader: Callable[[Path], T], path: Path | None) -> T | None:
    with suppress(Exception):  # pydicom and numpy raise nearly anything for a damaged file
        return reader(path) if path else None
    return None


def _whole_pdf(path: Path) -> bytes | None:
    document = dcmread(path)
    pdf: bytes = document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
    return pdf if len(pdf) == document.EncapsulatedDocumentLength else None


def _bscans(visitor: Visitor, scan: int, frame: int) -> "Bscans":
    shelf = ScanFiles.of(visitor, scan)
    source = _needed(shelf.source if frame <= shelf.frames else None)
    visitor.sees("pictures", [scan], in_parts=True)
    try:
        with _DECODING:
            return _decoded(source, shelf.seg)
    except ReadError as reason:
        raise HTTPException(422, str(reason)) from None


@lru_cache(3)
def _decoded(source: Path, seg: Path | None) -> "Bscans":
    """A file never changes under its name."""
    from worker.rendering.browsing import Bscans

    return Bscans.read(source, seg)


def _kept(visitor: Visitor, scan: int) -> tuple[Findings, "Pictures"]:
    from worker.rendering.pictures import Pictures

    shelf = ScanFiles.of(visitor, scan)
    pictures = _needed(_read(Pictures.unpacked, shelf.pictures))
    visitor.sees("pictures", [scan], in_parts=True)
    return Findings.model_validate(_needed(shelf.result).findings), pictures
