"""Read a cohort table: a path, a subject and a label for each scan."""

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
class Entry:
    path: Path
    subject: str
    has_ms: bool


def read_table(table: Path) -> list[Entry]:
    """Paths start at the table's folder."""
    entries: dict[Path, Entry] = {}
    for where, row in read_rows(table, _COLUMNS):
        path, subject, label = row.values()
        if not (path and subject):
            raise UserError(f"{where} needs a path and a subject.")
        if label.casefold() not in _HAS_MS:
            raise UserError(f"{where} has the label {label!r}: write 'ms' or 'healthy'.")
        scan = (table.parent / path.replace("\\", "/")).resolve()
        if scan in entries:
            raise UserError(f"{where} names {path} a second time.")
        entries[scan] = Entry(scan, subject.casefold(), _HAS_MS[label.casefold()])
    return list(entries.values())


OnExcluded = Callable[[str, str], None]  # takes the scan's path, and the reason


class Measurer:
    def __init__(
        self, segmenter_folder: Path, checkpoints: Checkpoints, runtime: Runtime | None = None
    ) -> None:
        self._segmenter, card = load_segmenter(segmenter_folder, runtime)
        self._checkpoints, self._by = checkpoints, (card.sha256, self._segmenter.runtime)

    def measure(self, entries: Iterable[Entry], on_excluded: OnExcluded) -> list[CohortEye]:
        eyes: dict[bytes, CohortEye] = {}
        for entry in entries:
            found = self._measured(entry.path)
            if "reason" in found:
                on_excluded(str(entry.path), str(found["reason"]))
                continue
            # A copy under another subject would be trained on while its original is tested.
            content = hashlib.sha256(found["layers_um"].tobytes()).digest()
            if twin := eyes.get(content):
                if twin.has_ms != entry.has_ms:
                    raise UserError(
                        f"{entry.path} is the same scan as {twin.name}, with the other label."
                    )
                on_excluded(str(entry.path), f"It is the same scan as {twin.name}.")
                continue
            *spacing, knows_up = found["raster"].tolist()
            raster = replace(Raster(*spacing), knows_up=bool(knows_up))
            maps = EyeMaps(FovealFrame(raster, *found["fovea"].tolist()), found["layers_um"])
            make = str(found["make"])
            eyes[content] = CohortEye(str(entry.path), entry.subject, entry.has_ms, make, maps)
        return list(eyes.values())

    def _measured(self, path: Path) -> Arrays:
        try:
            inputs = ["maps", *self._by, path.suffix.casefold(), file_sha256(path)]
        except OSError as error:
            return {"reason": np.array(f"{error.strerror}.")}
        return self._checkpoints.once(inputs, lambda: self._segment(path))

    def _segment(self, path: Path) -> Arrays:
        try:
            volume = read_vol(path) if is_vol(path) else read_scan(path).volume
            maps = EyeMaps.of(find_retina(volume, self._segmenter))
        except (ReadError, PoorScanError, NotAssessableError) as reason:
            return {"reason": np.array(str(reason))}
        return {
            "layers_um": maps.layers_um,
            "raster": np.array(astuple(volume.raster)),
            "fovea": np.array([maps.frame.bscan, maps.frame.column]),
            "make": np.array(make_of(volume.manufacturer)),
        }


def in_common_region(
    eyes: list[CohortEye], on_excluded: OnExcluded, *, symmetric: bool
) -> tuple[list[CohortEye], Region]:
    check_groups([(eye.person, eye.has_ms) for eye in eyes])
    symmetric = symmetric or not all(eye.maps.frame.raster.knows_up for eye in eyes)
    region, covering = common_region([eye.maps for eye in eyes], symmetric=symmetric), []
    for eye in eyes:
        if region.is_covered_by(eye.maps):
            covering.append(eye)
        else:
            on_excluded(eye.name, "The scan does not cover the cohort's common region.")
    return covering, region
