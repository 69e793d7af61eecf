"""The history that a set of files makes among themselves, for `analyze`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydicom import Dataset

from ai.comparison.inter_eye import InterEye
from dicom_io.reading.acquisition import Reference, time_taken
from dicom_io.reading.files import read_header
from dicom_io.reading.study import Companion, Study
from worker.history.matching import History, Measured
from worker.history.reporting import compare


def oldest_first(paths: list[Path]) -> list[Path]:
    """So that each visit finds those before it."""

    def taken(path: Path) -> str:
        with suppress(Exception):  # its own turn will say what is wrong with it
            return str(time_taken(read_header(path)) or "")
        return ""

    return sorted(paths, key=taken)


def studies(paths: list[Path]) -> dict[Path, Study]:
    """Each readable file's study, as far as these files hold it."""
    members: dict[str, list[Companion]] = {}
    for path in paths:
        with suppress(Exception):
            cited = Reference.to(read_header(path))
            companion = Companion(path, cited.class_uid, cited.instance_uid)
            members.setdefault(cited.study_uid, []).append(companion)
    return {each.path: study for study in members.values() for each in study}


def comparisons(scans: dict[Path, Measured]) -> Iterator[tuple[list[Path], InterEye, Dataset]]:
    """For each visit with both eyes: the two files, the finding, and its report."""
    history = History(list(scans.values()))
    paths = {each.acquisition: path for path, each in scans.items()}
    for acquisition, path in paths.items():
        both = history.pair_of(scans[path])
        if both and both[0].acquisition == acquisition:
            yield [paths[each.acquisition] for each in both], *compare(*both, read_header(path))
