"""The values that the viewer's template needs, on the scan page and the review page."""

from typing import Any

from ai.core.anatomy import SEGMENTS
from ai.core.findings import Findings
from dicom_io.writing.codes import SEGMENT_STYLES
from worker.console.auth import User
from worker.console.scan_detail import ScanDetail
from worker.console.scan_files import ScanFiles
from worker.rendering.overlay import side_labels


def viewer_values(user: User, detail: ScanDetail) -> dict[str, Any]:
    """Return a scan's files, its main circle or its B-scans' sides, and the segments' colours."""
    files = ScanFiles.of(user, detail.received.scan)
    ring = Findings.model_validate(files.result.findings).ring if files.result else None
    return {
        "files": files,
        "viewed_ring": ring,
        "sides": () if ring else _side_labels(detail),
        "colors": {each: f"#{bytes(SEGMENT_STYLES[each].rgb).hex()}" for each in SEGMENTS},
    }


def _side_labels(detail: ScanDetail) -> tuple[str, ...]:
    """Return the anatomical directions of the source's first and last columns, if known."""
    if not (metadata := detail.particulars):
        return ()
    return side_labels(metadata.acquisition.protocol.angle_deg)[:: -1 if metadata.mirrored else 1]
