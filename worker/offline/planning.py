"""List the scans in a run's inputs, with what orders and groups them, without decoding pixels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property, partial

from pydantic import BaseModel
from pydicom import uid

from ai.core.errors import UserError
from ai.models.cards import file_sha256
from dicom_io.core.product import VERSION
from dicom_io.core.sop_classes import STUDY_CLASSES
from dicom_io.reading.acquisition import Reference, age_on, time_taken
from dicom_io.reading.demographics import Demographics
from dicom_io.reading.exports import ANONYMOUS, device_of
from dicom_io.reading.files import read_header
from dicom_io.reading.formats import Format, Source
from worker.core.logs import describe_error
from worker.offline.manifest import Manifest, ManifestRow
from worker.offline.run_folder import RunFolder, digest_of

Identity = tuple[str, str]

_READERS = 4  # threads, since hashing and waiting for the disk leave the interpreter free


class Summary(BaseModel, frozen=True):
    """What a scan's header says of it. All is unknown if that cannot be read."""

    patient: Demographics = ANONYMOUS
    taken: datetime | None = None
    device: tuple[str, str, str] = ("", "", "")
    reference: Reference | None = None  # of a DICOM object


class _Contents(BaseModel, frozen=True):
    sha256: str
    scans: list[Summary]


@dataclass(frozen=True)
class PlannedScan:
    """One scan of the inputs."""

    source: Source
    number: int | None  # from 1, if its file holds several
    sha256: str  # of its files
    summary: Summary
    row: ManifestRow
    error: str | None = None  # why its files cannot be opened

    @property
    def name(self) -> str:
        return f"{self.source.path}#{self.number}" if self.number else str(self.source.path)

    @property
    def taken(self) -> datetime | None:
        stated = datetime.combine(self.row.date, time.min) if self.row.date else None
        return self.summary.taken or stated

    @property
    def is_tomogram(self) -> bool:
        reference = self.summary.reference
        return not reference or reference.class_uid == uid.OphthalmicTomographyImageStorage

    @cached_property
    def patient(self) -> Demographics:
        """The file's patient, with the manifest's values for those that it lacks."""
        row, who = self.row, self.summary.patient
        stated = {"patient_id": row.subject, "birth_date": row.birth_date, "sex": row.sex}
        return who.model_copy(update={k: v for k, v in stated.items() if not getattr(who, k)})

    @property
    def device(self) -> tuple[str, str, str]:
        manufacturer, model, serial = self.summary.device
        return manufacturer or self.row.manufacturer, model, serial

    @property
    def age(self) -> float | None:
        """The manifest's age in years, or else the one that the dates give."""
        return self.row.age or age_on(self.patient.birth_date, self.taken and self.taken.date())

    @cached_property
    def content(self) -> str:
        """A hash of the scan, and of those of the manifest's cells that reach its analysis."""
        parts: list[object] = [
            self.error and self.name,
            self.sha256,
            self.number,
            self.row.geometry,
            self.age,
        ]
        if self.source.format != Format.DICOM:
            parts += [self.row.axes, self.patient, self.device, self.taken or self.row.visit]
        return digest_of(*parts)

    @property
    def identity(self) -> Identity:
        """What two inputs share if one of them need not be analysed."""
        return self.content, self.row.subject.casefold()


def plan_scans(
    sources: Sequence[Source], manifest: Manifest, folder: RunFolder | None = None
) -> list[PlannedScan]:
    """List each source's scans. `folder` remembers them for as long as the files do not change."""
    with ThreadPoolExecutor(_READERS) as threads:
        planned = list(threads.map(partial(_plan, manifest=manifest, folder=folder), sources))
    counts = {each[0].source.path.resolve(): len(each) for each in planned if each[0].number}
    for (path, number), where in manifest.lines.items():
        if number and number > counts.get(path, number):
            raise UserError(f"{where} names scan {number} of a file that holds {counts[path]}.")
    return [scan for scans in planned for scan in scans]


def studies_of(scans: Iterable[PlannedScan]) -> dict[str, list[PlannedScan]]:
    """Group the DICOM objects that can change how a scan is read, by Study Instance UID."""
    studies = defaultdict(list)
    for each in scans:
        if (reference := each.summary.reference) and reference.class_uid in STUDY_CLASSES:
            studies[reference.study_uid].append(each)
    return studies


def _plan(source: Source, manifest: Manifest, folder: RunFolder | None) -> list[PlannedScan]:
    try:
        contents = _contents(source, folder)
    except OSError as error:
        row = manifest.row_for(source.path)
        return [PlannedScan(source, None, "", Summary(), row, describe_error(error))]
    numbers = range(1, len(contents.scans) + 1) if contents.scans[1:] else [None]
    return [
        PlannedScan(source, number, contents.sha256, each, manifest.row_for(source.path, number))
        for number, each in zip(numbers, contents.scans or [Summary()], strict=True)
    ]


def _contents(source: Source, folder: RunFolder | None) -> _Contents:
    # An XML export's lost picture is reported by its reader. The change time catches an edit that
    # keeps the modification time.
    files = [each for each in source.files if each == source.path or each.exists()]
    stats = [(f.absolute(), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files]
    key = digest_of("contents", VERSION, source.format, stats)
    if folder and (known := folder.load(_Contents, key)):
        return known
    has_telling_names = source.format in (Format.IMG, Format.NUMBERED)
    names = [each.name for each in files] if has_telling_names else None
    contents = _Contents(sha256=digest_of(source.format, names, *map(file_sha256, files)), scans=[])
    try:
        contents = contents.model_copy(update={"scans": _summarize(source)})
    except OSError:  # a second try might succeed, and then give only the file's first scan
        raise
    except Exception:  # a damaged file is reported when it is processed
        return contents
    if folder:
        folder.save(key, contents)
    return contents


def _summarize(source: Source) -> list[Summary]:
    if source.format != Format.DICOM:
        return [
            Summary(
                patient=e.patient, taken=e.taken and e.taken.replace(tzinfo=None), device=e.device
            )
            for e in source.exports()
        ]
    header, taken = read_header(source.path), None
    with suppress(Exception):  # a study's other objects are needed without their time too
        taken = time_taken(header)
    return [
        Summary(
            patient=Demographics.of(header),
            taken=taken,
            device=device_of(header),
            reference=Reference.to(header),
        )
    ]
