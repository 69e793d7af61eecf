"""Read an MS cohort's CSV table, and measure the layer thickness maps of its scans."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from ai.core.checkpoints import Arrays, Checkpoints
from ai.core.errors import PoorScanError, UserError
from ai.core.makes import make_of
from ai.core.tables import read_rows
from ai.core.volume import Raster
from ai.fshape.cohort import CohortEye
from ai.fshape.eye_maps import EyeMaps, NotAssessableError
from ai.fshape.groups import check_groups
from ai.fshape.region import Region, common_region
from ai.inference.runtime import Runtime
from ai.measure.maps import FovealFrame
from ai.models.cards import file_sha256
from ai.models.segmenter_folder import load_segmenter
from ai.quality.scan_checks import find_retina
from dicom_io.core.errors import ReadError
from dicom_io.reading.heyex import read_vol
from dicom_io.reading.media import is_vol
from dicom_io.reading.scan import read_scan

_COLUMNS = ("path", "subject", "label")
_HAS_MS = {"ms": True, "healthy": False, "control": False, "hc": False}


@dataclass(frozen=True)
class CohortEntry:
    """One row of a cohort table."""

    path: Path
    subject: str
    has_ms: bool


def read_cohort(table: Path) -> list[CohortEntry]:
    """Read a CSV table of path, subject and label. Paths are relative to the table's folder."""
    entries: dict[Path, CohortEntry] = {}
    for where, row in read_rows(table, _COLUMNS):
        path, subject, label = row.values()
        if not (path and subject):
            raise UserError(f"{where} needs a path and a subject.")
        if label.casefold() not in _HAS_MS:
            raise UserError(f"{where} has the label {label!r}: write 'ms' or 'healthy'.")
        scan = (table.parent / path.replace("\\", "/")).resolve()
        if scan in entries:
            raise UserError(f"{where} names {path} a second time: remove one of the rows.")
        entries[scan] = CohortEntry(scan, subject.casefold(), _HAS_MS[label.casefold()])
    return list(entries.values())


OnExcluded = Callable[[str, str], None]  # takes the scan's path, and the reason


class CohortMeasurer:
    """Segments a cohort's scans into thickness maps, with a checkpoint for each scan."""

    def __init__(
        self, segmenter_folder: Path, checkpoints: Checkpoints, runtime: Runtime | None = None
    ) -> None:
        self._segmenter, card = load_segmenter(segmenter_folder, runtime)
        self._checkpoints, self._cache_key = checkpoints, (card.sha256, self._segmenter.runtime)

    def measure(self, entries: Iterable[CohortEntry], on_excluded: OnExcluded) -> list[CohortEye]:
        """Return the usable eyes. Pass each unusable or duplicate scan to `on_excluded`."""
        eyes: dict[bytes, CohortEye] = {}
        for entry in entries:
            arrays = self._load_or_segment(entry.path)
            if "reason" in arrays:
                on_excluded(str(entry.path), str(arrays["reason"]))
                continue
            # A copy under another subject would be trained on while its original is tested.
            digest = hashlib.sha256(arrays["layers_um"].tobytes()).digest()
            if original := eyes.get(digest):
                if original.has_ms != entry.has_ms:
                    raise UserError(
                        f"{entry.path} is the same scan as {original.name}, with the other label. "
                        "Correct the label, or remove one row."
                    )
                on_excluded(str(entry.path), f"It is the same scan as {original.name}.")
                continue
            *spacing, knows_up = arrays["raster"].tolist()
            raster = replace(Raster(*spacing), knows_up=bool(knows_up))
            maps = EyeMaps(FovealFrame(raster, *arrays["fovea"].tolist()), arrays["layers_um"])
            make = str(arrays["make"])
            eyes[digest] = CohortEye(str(entry.path), entry.subject, entry.has_ms, make, maps)
        return list(eyes.values())

    def _load_or_segment(self, path: Path) -> Arrays:
        try:
            inputs = ["maps", *self._cache_key, path.suffix.casefold(), file_sha256(path)]
        except OSError as error:
            return {"reason": np.array(f"{error.strerror}.")}
        return self._checkpoints.once(inputs, lambda: self._segment(path))

    def _segment(self, path: Path) -> Arrays:
        try:
            volume = read_vol(path) if is_vol(path) else read_scan(path).volume
            maps = EyeMaps.of(find_retina(volume, self._segmenter))
        except (ReadError, PoorScanError, NotAssessableError) as error:
            return {"reason": np.array(str(error))}
        return {
            "layers_um": maps.layers_um,
            "raster": np.array(astuple(volume.raster)),
            "fovea": np.array([maps.frame.bscan, maps.frame.column]),
            "make": np.array(make_of(volume.manufacturer)),
        }


def in_common_region(
    eyes: list[CohortEye], on_excluded: OnExcluded, *, symmetric: bool
) -> tuple[list[CohortEye], Region]:
    """Return the eyes that cover the cohort's common region about the fovea, and that region.

    The region is symmetric if `symmetric` is set, or if any scan's vertical direction is unknown.
    """
    check_groups([(eye.person, eye.has_ms) for eye in eyes])
    symmetric = symmetric or not all(eye.maps.frame.raster.knows_up for eye in eyes)
    region, covering = common_region([eye.maps for eye in eyes], symmetric=symmetric), []
    for eye in eyes:
        if region.is_covered_by(eye.maps):
            covering.append(eye)
        else:
            on_excluded(eye.name, "The scan does not cover the cohort's common region.")
    return covering, region
