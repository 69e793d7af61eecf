"""The description of one scan's work in a run, as it is handed to a worker process."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from worker.core.enums import AnalysisKind, IdentityDoubt, ObjectKind, Paper
from worker.offline.planning import PlannedScan
from worker.offline.run_folder import Files, RunFolder, ScanRecord
from worker.settings.model import ModelSettings, WorkerSettings


class ArrayKind(StrEnum):
    """What `--objects` may list besides DICOM objects. Each is an .npz file."""

    SURFACES = "surfaces"
    MAPS = "maps"


@dataclass(frozen=True)
class RunOptions:
    """What a run analyses with, and what it writes besides its table and its contact sheet."""

    models: ModelSettings
    objects: frozenset[ObjectKind] = frozenset()
    arrays: frozenset[ArrayKind] = frozenset()
    analyses: frozenset[AnalysisKind] = frozenset({AnalysisKind.RETINA})
    paper: Paper = Paper.A4
    time_limit_s: int = WorkerSettings().time_limit_s  # of each job

    @property
    def kinds(self) -> set[str]:
        return {*map(str, self.objects), *map(str, self.arrays)}

    @property
    def style(self) -> str:
        return " ".join([*sorted(self.analyses), self.paper])

    def wanted(self, files: Files) -> Files:
        """Leave out the files that only an earlier run has asked for."""
        kinds = self.kinds | ({ObjectKind.SOURCE} if self.objects else set())
        kinds |= {"page"} if ObjectKind.PDF in self.objects else set()
        return {kind: name for kind, name in files.items() if kind in kinds}

    def is_met_by(self, record: ScanRecord, out: Path) -> bool:
        """Whether an earlier run's record, and the files that it names, serve this run too."""
        has_kinds = self.kinds <= record.kinds and (record.style == self.style or not self.objects)
        has_files = all((out / name).is_file() for name in self.wanted(record.files).values())
        return record.is_final and has_kinds and has_files


@dataclass(frozen=True)
class Job:
    scan: PlannedScan
    key: str  # under which its record is saved
    earlier: tuple[str, ...]  # the keys of the person's segmented scans so far
    study: tuple[PlannedScan, ...]
    doubt: IdentityDoubt | None
    options: RunOptions
    folder: RunFolder
