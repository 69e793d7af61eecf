"""Find the DICOM and .vol files in a folder, or on a medium with a DICOMDIR."""

import os
from contextlib import suppress
from pathlib import Path

from pydicom import dcmread

from ai.core.errors import UserError
from dicom_io.reading.files import looks_like_dicom
from dicom_io.reading.header import text


def is_vol(path: Path) -> bool:
    return path.suffix.casefold() == ".vol"


def files_at(path: Path) -> list[Path]:
    """A file that is named is always tried. In a folder, only those that look like scans are.

    One that a DICOMDIR lists is tried even if it is missing, so that its loss is reported.
    """
    if not path.is_dir():
        return _listed_in(path) if _is_index(path) else [path]
    inside = [f for f in sorted(path.rglob("*")) if f.is_file() and not f.name.startswith("._")]
    found = {file for file in inside if not _is_index(file) and _may_be_a_scan(file)}
    for index in filter(_is_index, inside):
        with suppress(UserError):  # the files beside it are found without it
            found.update(_listed_in(index))
    return sorted(found)


def _may_be_a_scan(file: Path) -> bool:
    named = is_vol(file) or file.suffix.casefold() == ".dcm"
    return named or not os.access(file, os.R_OK) or looks_like_dicom(file)


def _is_index(path: Path) -> bool:
    return _plain(path.name) == "dicomdir"


def _listed_in(index: Path) -> list[Path]:
    try:
        records = dcmread(index, force=True).DirectoryRecordSequence
        listed = [name.split("\\") for r in records if (name := text(r, "ReferencedFileID"))]
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # a damaged stream makes the parser raise nearly anything
        raise UserError(f"{index} is damaged: give the folder that holds it instead.") from error
    root = index.parent
    there = {tuple(map(_plain, f.relative_to(root).parts)): f for f in root.rglob("*")}
    # Only what lies under the root is opened, whatever the index says.
    return [
        there.get(tuple(map(_plain, parts))) or root / "_".join(parts).replace("/", "_")
        for parts in listed
    ]


def _plain(name: str) -> str:
    """A disc's names come in either case, and with or without their version."""
    return name.casefold().removesuffix(";1").rstrip(".")
