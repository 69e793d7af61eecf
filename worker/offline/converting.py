"""Get a DICOM file for any planned scan, and write objects into an output folder."""

import logging
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from ai.core.codes import ReasonCode
from ai.core.errors import UserError
from ai.core.findings import Findings
from dicom_io.core.errors import NotAnalyzableError, ReadError
from dicom_io.reading.completion import complete
from dicom_io.reading.exports import Export, Geometry
from dicom_io.reading.formats import Format, Source
from dicom_io.reading.study import Study
from dicom_io.writing.amending import amend
from dicom_io.writing.conversion import convert
from worker.core.enums import ObjectKind
from worker.core.logs import describe_error
from worker.offline.planning import PlannedScan
from worker.offline.run_folder import Files, failure, replacing

logger = logging.getLogger(__name__)


def converted(scan: PlannedScan, study: Study = (), *, to_measure: bool) -> Dataset | None:
    """Return the scan as Ophthalmic Tomography, or None if its own file will do. Raise ReadError
    if that cannot be made, or if it is wanted `to_measure` and is neither a cube nor a ring.
    """
    source, stated = scan.source, scan.row.geometry
    if source.format == Format.DICOM:
        return amend(source.path, study, stated) if stated != Geometry() else None
    if source.format.is_plain and stated == Geometry():
        raise NotAnalyzableError(
            ReasonCode.GEOMETRY_MISSING,
            "If these images are B-scans, give their eye, spacing and direction in a manifest "
            "(--manifest).",
        )
    export = _exports(source, scan.row.axes, scan.sha256)[(scan.number or 1) - 1]
    bscans = export.load()
    if to_measure and bscans.not_analyzable:
        raise NotAnalyzableError(*bscans.not_analyzable)
    if to_measure and len(bscans.frames) == 1 and not bscans.circles:
        raise NotAnalyzableError(
            ReasonCode.SINGLE_BSCAN, "The scan is a single line, which only `segment` takes."
        )
    export = replace(
        export, patient=scan.patient, taken=export.taken or scan.taken, device=scan.device
    )
    return convert(export, complete(bscans, stated), "" if scan.taken else scan.row.visit)


@lru_cache(maxsize=2)  # a visit may have a file for each eye
def _exports(source: Source, axes: tuple[str, ...] | None, sha256: str) -> list[Export]:
    """List a file's scans once for all of them, as long as the file is unchanged."""
    return source.exports(axes)


def error_findings(error: Exception) -> Findings:
    """Turn an exception into the findings of a skipped or failed scan. Log an unexpected one."""
    from worker.pipeline.processing import read_error_findings  # this loads torch

    if isinstance(error, ReadError):
        return read_error_findings(error)
    if not isinstance(error, OSError | UserError):
        logger.error("Unexpected error while processing a file.", exc_info=error)
    return failure(describe_error(error))


def save_objects(objects: dict[ObjectKind, Dataset], out: Path) -> Files:
    """Write DICOM objects into `out`, and a PDF also as a plain .pdf file. Return their names.

    Files are named by SOP Instance UID: an input's name may identify a patient, or not be unique.
    """
    files: Files = {}
    for kind, dataset in objects.items():
        files[kind] = f"{kind}-{dataset.SOPInstanceUID}.dcm"
        with replacing(out / files[kind]) as path:
            dataset.save_as(path, enforce_file_format=True)
        if kind == ObjectKind.PDF:
            files["page"] = f"{kind}-{dataset.SOPInstanceUID}.pdf"
            with replacing(out / files["page"]) as path:
                path.write_bytes(dataset.EncapsulatedDocument)
    return files
