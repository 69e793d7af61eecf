"""What `analyze` keeps in its output folder, so that a later run or a cohort need not repeat it."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from ai.comparison.inter_eye import InterEyeDiff
from ai.core.codes import Reason, ReasonCode
from ai.core.errors import UserError
from ai.core.eye_match import EyeMatch
from ai.core.findings import Findings, Outcome
from worker.core.enums import IdentityDoubt
from worker.core.provenance import ScanMetadata
from worker.pipeline.history import History, MeasuredScan

STATE = ".octopacs-run"
_LISTING = "listing-1.jsonl"  # the number is the version of its format, and of the records'
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Files = dict[str, str]  # the names of output files, by kind
_Model = TypeVar("_Model", bound=BaseModel)


class ScanRecord(BaseModel, frozen=True):
    """The outcome of one scan. It is written last, so that it marks the scan as done."""

    findings: Findings
    strip: Findings | None = None  # for cohorts alone, if it was skipped as less than a cube
    metadata: ScanMetadata | None = None  # set if the scan was analysed
    matches: list[tuple[str, str, EyeMatch]] = []  # of its vessels, by SOP Instance UIDs
    files: Files = {}
    kinds: set[str] = set()  # that were asked for
    style: str = ""  # of its reports
    is_final: bool = True  # False if another try may end otherwise
    digest: str = ""  # of its surfaces, which two copies of a scan share
    doubt: float = 0  # from 0 to 1: how much of it the segmenter could not read, or was unsure of


class ListedScan(BaseModel, frozen=True):
    """One scan of a finished run: where it came from, whose it is, and the key of its record."""

    source: str  # as the command was given it, with "#2" for a file's second scan
    path: str  # absolute
    number: int | None
    key: str
    subject: str
    visit: str
    group: str
    taken: date | None
    age: float | None
    sex: str
    device: tuple[str, str, str]
    identity_doubt: IdentityDoubt | None
    day: int | None = None  # since the subject's first scan
    other_scans: int = 0  # of the same eye, kind and visit
    duplicate_of: str | None = None
    inter_eye: InterEyeDiff | None = None
    files: Files = {}


def digest_of(*parts: object) -> str:
    """Hash values, by their text if JSON has no form for them."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def failure(reason: str) -> Findings:
    return Findings.unmeasured(Outcome.FAILED, Reason(ReasonCode.ANALYSIS_ERROR, reason))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only once it is whole.

    Raise UserError if the disk is full.
    """
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        # pydicom raises a copy of the error, with a traceback as its text.
        if (code := error.errno or getattr(error.__cause__, "errno", None)) not in _NO_ROOM:
            raise
        raise UserError(
            f"{path.parent} has no room: {os.strerror(code)}. Make some, and give the same "
            "command again."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class RunFolder:
    """An output folder. Each file in its hidden part is named by a hash of what it depends on."""

    out: Path

    @property
    def state(self) -> Path:
        return self.out / STATE

    @property
    def scratch(self) -> Path:
        return self.state / "scratch"

    @property
    def is_finished(self) -> bool:
        return (self.state / _LISTING).is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, keep other runs out of it, and clear what a killed run has left."""
        self.out.mkdir(parents=True, exist_ok=True)
        self.state.mkdir(mode=0o700, exist_ok=True)
        with (self.state / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another run is writing to {self.out}.") from None
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir()
            yield

    def part(self, key: str, name: str) -> Path:
        return self.state / f"{key}.{name}"

    def load(self, kind: type[_Model], key: str) -> _Model | None:
        """Return what is saved under a key, or None if nothing whole is."""
        with suppress(FileNotFoundError, ValueError):
            return kind.model_validate(json.loads(self.part(key, "json").read_bytes()))
        return None

    def save(self, key: str, value: BaseModel) -> None:
        self.save_part(key, "json", _as_json(value).encode())

    def save_failure(self, key: str, reason: str) -> None:
        """Record that a scan has failed, in a way that the next run tries again."""
        self.save(key, ScanRecord(findings=failure(reason), is_final=False))

    def save_part(self, key: str, name: str, content: bytes) -> None:
        with replacing(self.part(key, name)) as path:
            path.write_bytes(content)

    def record(self, key: str) -> ScanRecord:
        if not (record := self.load(ScanRecord, key)):
            raise UserError(f"A part of {self.state} is lost: run `octopacs analyze` again.")
        return record

    def history(self, keys: Iterable[str]) -> History[MeasuredScan]:
        """Return these segmented scans of one person, for another to be compared with."""
        scans = []
        matches: dict[frozenset[str], EyeMatch] = {}
        for key in keys:
            record = self.record(key)
            assert record.metadata is not None
            pictures, pattern = self.part(key, "pictures.npz"), self.part(key, "pattern")
            scan = MeasuredScan(
                record.metadata.acquisition,
                record.findings,
                pictures=pictures if pictures.exists() else None,
                pattern=pattern.read_bytes() if pattern.exists() else None,
            )
            scans.append(scan)
            matches |= {frozenset(uids): verdict for *uids, verdict in record.matches}
        return History(scans, matches=matches)

    def start(self) -> None:
        """Mark the run as unfinished, so that no cohort is taken from a part of it."""
        (self.state / _LISTING).unlink(missing_ok=True)

    def finish(self, scans: Iterable[ListedScan]) -> None:
        with replacing(self.state / _LISTING) as path, path.open("w") as listing:
            listing.writelines(f"{_as_json(each)}\n" for each in scans)

    def results(self) -> Iterator[tuple[ListedScan, ScanRecord]]:
        """Yield each scan of the finished run, in the order of its inputs."""
        with (self.state / _LISTING).open() as listing:
            for line in listing:
                scan = ListedScan.model_validate(json.loads(line))
                yield scan, self.record(scan.key)


def _as_json(value: BaseModel) -> str:
    """Serialize with the standard library, which accepts a file name that is not UTF-8."""
    return json.dumps(value.model_dump(), default=lambda v: sorted(v) if type(v) is set else str(v))
