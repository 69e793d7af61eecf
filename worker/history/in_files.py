"""The history that a set of files makes among themselves, for `analyze`."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

from pydicom import Dataset

from ai.comparison.inter_eye import InterEye
from dicom_io.reading.acquisition import read_acquisition
from dicom_io.reading.files import read_header
from worker.history.matching import History, Measured
from worker.history.reporting import compare


def oldest_first(paths: list[Path]) -> list[Path]:
    """So that each visit finds those before it."""

    def day(path: Path) -> date:
        with suppress(Exception):  # its own turn will say what is wrong with it
            return read_acquisition(read_header(path)).day or date.min
        return date.min

    return sorted(paths, key=day)


def comparisons(scans: dict[Path, Measured]) -> Iterator[tuple[list[Path], InterEye, Dataset]]:
    """For each visit with both eyes: the two files, the finding, and its report."""
    history = History(list(scans.values()))
    paths = {each.acquisition: path for path, each in scans.items()}
    for acquisition, path in paths.items():
        both = history.pair_of(scans[path])
        if both and both[0].acquisition == acquisition:
            yield [paths[each.acquisition] for each in both], *compare(*both, read_header(path))
