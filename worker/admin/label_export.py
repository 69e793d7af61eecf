"""Export signed scans and their SEGs into a folder that `train` and `evaluate` read."""

import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ai.core.errors import UserError
from worker.admin.training_set import Omission, SignedScan, TrainingSet, choose_scans
from worker.core.enums import Split
from worker.db.engine import Database
from worker.offline.site_labels import EXPORT_MARKER, EXPORTED_PERSON
from worker.storage.integrity import DamagedFileError, check_file, hash_or_none
from worker.storage.spool import Spool
from worker.trail.actions import Action
from worker.trail.writing import record_event

_OWN_FILE = re.compile(r"(\._)?scan-[0-9]+(-seg-[0-9]+)?\.dcm")
_MARKER_TEXT = """Signed scans with reviewer-corrected model labels, from `octopacs export-labels`.
The DICOM files name their patients. Export again after a withdrawal, a correction or an erasure.
"""


def export_labels(
    database: Database, spool: Spool, folder: Path, test_percent: int
) -> tuple[TrainingSet, int]:
    """Bring `folder` up to date with the signed scans. Return what it now holds, and the number of
    scans that an earlier export wrote and this one has removed.
    """
    _claim_folder(folder)
    before = _exported_sources(folder)
    with spool.block_deletion():
        chosen = choose_scans(database, test_percent)
        _remove_all_but(folder, {path for each in chosen.scans for path in _paths(folder, each)})
        _record_export(database, folder, chosen.scans)
        held = TrainingSet(omitted=chosen.omitted)
        for each in chosen.scans:
            if omission := _copy_scan(database, spool.root, folder, each):
                held.omitted[omission] += 1
            else:
                held.scans.append(each)
    _remove_all_but(folder, {path for each in held.scans for path in _paths(folder, each)})
    return held, len(before - _exported_sources(folder))


def _claim_folder(folder: Path) -> None:
    """Make the folder private, and mark it as an export's: only there are files ever removed."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (folder / EXPORT_MARKER).exists() and any(folder.iterdir()):
        raise UserError(f"{folder} holds other files: name an empty folder, or an earlier export.")
    folder.chmod(0o700)
    (folder / EXPORT_MARKER).touch(0o600)
    (folder / EXPORT_MARKER).write_text(_MARKER_TEXT)
    for split in Split:
        (folder / split).mkdir(0o700, exist_ok=True)


def _paths(folder: Path, signed: SignedScan) -> tuple[Path, Path]:
    """Return where a scan's source and its SEG belong."""
    stem = f"{signed.split}/{signed.person}/scan-{signed.scan.id}"
    return folder / f"{stem}.dcm", folder / f"{stem}-seg-{signed.result_id}.dcm"


def _people(folder: Path) -> list[Path]:
    found = (each for split in Split for each in (folder / split).iterdir())
    return [each for each in found if EXPORTED_PERSON.fullmatch(each.name) and each.is_dir()]


def _exported_sources(folder: Path) -> set[Path]:
    found = (each for person in _people(folder) for each in person.iterdir())
    return {each for each in found if re.fullmatch(r"scan-[0-9]+\.dcm", each.name)}


def _remove_all_but(folder: Path, wanted: Collection[Path]) -> None:
    for person in _people(folder):
        for path in list(person.iterdir()):
            if _OWN_FILE.fullmatch(path.name) and path not in wanted:
                path.unlink()
        if not any(person.iterdir()):
            person.rmdir()


def _record_export(database: Database, folder: Path, scans: list[SignedScan]) -> None:
    """Record the scans that will be in the folder, before any of them is copied."""
    present = [e for e in scans if not e.scan.deleted_at or _paths(folder, e)[0].exists()]
    with database.begin() as session:
        for split in Split:
            if numbers := [each.scan.id for each in present if each.split == split]:
                record_event(session, Action.EXPORT, numbers, of="labels", split=split)


def _copy_scan(database: Database, root: Path, folder: Path, signed: SignedScan) -> Omission | None:
    """Copy a scan and its SEG, or say why not. An earlier copy outlasts retention."""
    scan, (source, seg) = signed.scan, _paths(folder, signed)
    if scan.deleted_at:
        is_kept = seg.exists() and hash_or_none(source) == scan.sha256
        return None if is_kept else Omission.DELETED
    with suppress(DamagedFileError):
        if signed.seg_path:
            for path, target in ((scan.path, source), (signed.seg_path, seg)):
                _copy_file(root / path, target, check_file(database, root, scan.id, path))
            return None
    return Omission.DAMAGED


def _copy_file(file: Path, target: Path, sha256: str) -> None:
    """Copy a file unless `target` has that hash already. `train` never sees half a copy."""
    if hash_or_none(target) == sha256:
        return
    target.parent.mkdir(0o700, exist_ok=True)
    partial = target.with_name(f"._{target.name}")  # a name that the readers skip
    partial.touch(0o600)
    shutil.copyfile(file, partial)
    if hash_or_none(partial) != sha256:
        raise UserError(f"The copy {target} differs from its original: check both disks.")
    partial.replace(target)
