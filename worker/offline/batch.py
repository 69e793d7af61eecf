"""`analyze` over a set of files: each by the service's own pipeline, then the pairs of eyes."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset

from ai.analyses.analyzer import Analyzer
from ai.comparison.inter_eye import InterEye
from ai.core.codes import Reason, ReasonCode
from ai.core.findings import Findings, Outcome
from dicom_io.core.errors import ReadError
from dicom_io.reading.acquisition import Reference, time_taken
from dicom_io.reading.files import read_header
from dicom_io.reading.heyex import read_export
from dicom_io.reading.media import is_vol
from dicom_io.reading.study import Companion, Study
from dicom_io.writing.tomogram import from_export
from worker.core.enums import ObjectKind
from worker.core.logs import describe
from worker.pipeline.history import History, Measured
from worker.pipeline.processing import Processed, process, refused
from worker.pipeline.visit_reports import compare

logger = logging.getLogger(__name__)

Files = dict[str, str]  # by kind


@dataclass
class FileBatch:
    analyzer: Analyzer
    out: Path
    kinds: set[ObjectKind]
    report_ms: bool
    _passed: dict[Path, Measured] = field(default_factory=dict)
    _inputs: dict[Path, list[Path]] = field(default_factory=dict)  # of each DICOM file

    def scans(self, inputs: list[Path]) -> Iterator[tuple[Path, Findings, Files]]:
        for path in inputs:
            try:
                self._inputs.setdefault(as_dicom(path, self.out), []).append(path)
            except Exception as error:  # the next file is unaffected
                yield path, outcome_of(error), {}
        study_of = studies(list(self._inputs))
        for path in oldest_first(list(self._inputs)):
            done = self._process(path, study_of.get(path, ()))
            files = save({k: v for k, v in done.objects.items() if k in self.kinds}, self.out)
            if done.measured:
                self._passed[path] = done.measured
            for given in self._inputs[path]:
                yield (
                    given,
                    done.findings,
                    ({} if given == path else {ObjectKind.SOURCE: str(path)}) | files,
                )

    def pairs(self) -> Iterator[tuple[list[Path], InterEye, Files]]:
        for both, found, report in comparisons(self._passed):
            files = save(
                {ObjectKind.COMPARISON: report} if ObjectKind.SR in self.kinds else {}, self.out
            )
            yield [given for path in both for given in self._inputs[path]], found, files

    def _process(self, path: Path, study: Study) -> Processed:
        try:
            return process(
                path,
                self.analyzer,
                lambda: History(list(self._passed.values())),
                report_ms=self.report_ms,
                study=study,
                capture=ObjectKind.SC in self.kinds,
            )
        except Exception as error:  # the next file is unaffected
            return Processed(outcome_of(error))


def as_dicom(path: Path, out: Path) -> Path:
    """A SEG needs a DICOM source, so a .vol file's scan is written as one."""
    if not is_vol(path):
        return path
    return Path(save({ObjectKind.SOURCE: from_export(read_export(path))}, out)[ObjectKind.SOURCE])


def outcome_of(error: Exception) -> Findings:
    if isinstance(error, ReadError):
        return refused(error)
    if not isinstance(error, OSError):
        logger.error("Unexpected error.", exc_info=error)
    return Findings.unmeasured(Outcome.FAILED, Reason(ReasonCode.ANALYSIS_ERROR, describe(error)))


def save(objects: dict[ObjectKind, Dataset], out: Path) -> Files:
    """Named by our own UID: an input's name may be a patient's, and two inputs may share one."""
    files: Files = {}
    for kind, dataset in objects.items():
        path = out / f"{kind}-{dataset.SOPInstanceUID}.dcm"
        dataset.save_as(path, enforce_file_format=True)
        files[kind] = str(path)
        if kind == ObjectKind.PDF:
            path.with_suffix(".pdf").write_bytes(dataset.EncapsulatedDocument)
            files["page"] = str(path.with_suffix(".pdf"))
    return files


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
