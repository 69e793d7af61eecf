"""Find the DICOM and .vol files in a folder, or on a medium with a DICOMDIR."""

import os
from contextlib import suppress
from pathlib import Path

from ai.core.errors import UserError
from dicom_io.reading.files import looks_like_dicom
from dicom_io.reading.header import text
from dicom_io.reading.lazy_dataset import LazyDataset


def is_vol(path: Path) -> bool:
    return path.suffix.casefold() == ".vol"


def find_scan_files(path: Path) -> list[Path]:
    """List the files to read for a path, which may be a file, a folder or a DICOMDIR.

    A file that is named directly is always listed; in a folder, only those that look like scans. A
    file in a DICOMDIR is listed even if it is missing, so that its loss is reported.
    """
    if not path.is_dir():
        return _read_dicomdir(path) if _is_dicomdir(path) else [path]
    files = [f for f in sorted(path.rglob("*")) if f.is_file() and not f.name.startswith("._")]
    found = {file for file in files if not _is_dicomdir(file) and _may_be_a_scan(file)}
    for dicomdir in filter(_is_dicomdir, files):
        with suppress(UserError):  # the folder's files are found even if its DICOMDIR is damaged
            found.update(_read_dicomdir(dicomdir))
    return sorted(found)


def _may_be_a_scan(file: Path) -> bool:
    """Whether a file is named or starts like a scan, or cannot be opened and must be reported."""
    named = is_vol(file) or file.suffix.casefold() == ".dcm"
    return named or not os.access(file, os.R_OK) or looks_like_dicom(file)


def _is_dicomdir(path: Path) -> bool:
    return _normalize(path.name) == "dicomdir"


def _read_dicomdir(dicomdir: Path) -> list[Path]:
    try:
        records = LazyDataset(dicomdir).DirectoryRecordSequence
        listed = [name.split("\\") for r in records if (name := text(r, "ReferencedFileID"))]
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # a damaged stream makes the parser raise nearly anything
        raise UserError(
            f"{dicomdir} is damaged or too large: give the folder that holds it instead."
        ) from error
    root = dicomdir.parent
    by_name = {tuple(map(_normalize, f.relative_to(root).parts)): f for f in root.rglob("*")}
    # Every returned path is under the root, even if the DICOMDIR points outside it.
    return [
        by_name.get(tuple(map(_normalize, parts))) or root / "_".join(parts).replace("/", "_")
        for parts in listed
    ]


def _normalize(name: str) -> str:
    """Normalize a name from a CD or DVD, whose case and ISO 9660 version suffix (";1") vary."""
    return name.casefold().removesuffix(";1").rstrip(".")
