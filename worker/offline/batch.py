"""Run `analyze` on files: find what is left to do, have it done, and list the results."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ai.core.errors import UserError
from ai.models.cards import CARD, file_sha256
from dicom_io.core.product import VERSION
from dicom_io.reading.formats import Format, Source
from dicom_io.reading.media import Found, find_sources
from worker.core.enums import ObjectKind
from worker.offline.jobs import ArrayKind, Job, RunOptions
from worker.offline.listing import list_scans
from worker.offline.manifest import Manifest, real_path
from worker.offline.people import Subject, group_scans
from worker.offline.planning import Identity, PlannedScan, plan_scans, studies_of
from worker.offline.run_folder import STATE, RunFolder, ScanRecord, digest_of
from worker.offline.workers import Worker, process_count, run_chains
from worker.settings.model import ModelSettings

TABLE, DICTIONARY, SHEET, OTHERS = "results.csv", "dictionary.csv", "sheet.html", "not_scans.txt"
_OUTPUT_NAME = re.compile(
    rf"\.partial-.+|({'|'.join(ObjectKind)})-[\d.]{{30,}}\.(dcm|pdf)"
    rf"|({'|'.join(ArrayKind)})-[0-9a-f]{{32}}\.npz"
)


def find_inputs(paths: Sequence[Path], manifest: Manifest, out: Path) -> Found:
    """Find the scans in `paths`, but not among the outputs. A file that the manifest lists and that
    is not there counts as one, so that it is reported. Raise UserError if there are none.
    """
    # A typing error must not replace an earlier run's table by one failed row.
    if paths and not any(map(os.path.exists, paths)) and (out / TABLE).exists():
        raise UserError(f"There is no file or folder {paths[0]}.")
    real_out = out.resolve()

    def is_output(path: Path) -> bool:
        name = path.name
        is_named_so = name in (TABLE, DICTIONARY, SHEET, OTHERS) or _OUTPUT_NAME.fullmatch(name)
        return name == STATE or bool(is_named_so and path.parent.resolve() == real_out)

    found = find_sources(paths, manifest.lists, is_output)
    known = {real_path(each.path) for each in found.sources} if manifest.rows else ()
    lost = (path for path, _ in manifest.rows if not (path in known or path.exists()))
    found.sources += (Source(path, Format.DICOM) for path in lost)
    if not found.sources:
        where = ", ".join(map(str, paths))
        raise UserError(f"There is no scan in {where}. Other files: {len(found.others)}.")
    return found


class FileBatch:
    """One run. Use it while its folder is `locked`: first `run`, and then `finish`."""

    def __init__(
        self, sources: Sequence[Source], manifest: Manifest, folder: RunFolder, options: RunOptions
    ) -> None:
        self._folder, self._options, self._models = folder, options, _fingerprint(options.models)
        self.scans = plan_scans(sources, manifest, folder)
        distinct = list({each.identity: each for each in reversed(self.scans)}.values())[::-1]
        self._studies, self._subjects = studies_of(distinct), group_scans(distinct)
        self._keys: dict[Identity, str] = {}  # of each scan's record, by its identity
        self._unfinished = [each for each in self._subjects if next(self._jobs(each), None)]
        # A scan after one that is left to do counts too, since it may be compared with that.
        self.pending = len(distinct) - len(self._keys)

    def run(
        self, processes: int | None = None, started: Worker | None = None
    ) -> Iterator[tuple[PlannedScan, ScanRecord]]:
        """Analyse the scans that no earlier run has, and yield each as it is done."""
        self._folder.start()
        people = sorted(self._unfinished, key=lambda each: -len(each.scans))
        count = sum(each.scans[0].is_tomogram for each in people)
        processes = processes or process_count(count, self.pending, self._options.models)
        for job in run_chains(map(self._jobs, people), min(processes, len(people)), started):
            yield job.scan, self._folder.record(job.key)

    def finish(self) -> None:
        """Compare the eyes of each visit, and save the list that `RunFolder.results` reads."""
        scans = list_scans(self.scans, self._subjects, self._keys, self._folder, self._options)
        self._folder.finish(scans)

    def _jobs(self, subject: Subject) -> Iterator[Job]:
        """Yield the jobs that a person's scans need. Each must be done before the next is taken."""
        earlier: tuple[str, ...] = ()
        for scan in subject.scans:
            reference = scan.summary.reference
            study = (
                self._studies.get(reference.study_uid, []) if reference and scan.is_tomogram else []
            )
            hashes = sorted(each.sha256 for each in study)
            key = digest_of(self._models, scan.content, subject.doubt, hashes, earlier)
            if scan.error:
                self._folder.save_failure(key, scan.error)
            record = self._folder.load(ScanRecord, key)
            if not (record and (scan.error or self._options.is_met_by(record, self._folder.out))):
                yield Job(scan, key, earlier, (*study,), subject.doubt, self._options, self._folder)
                record = self._folder.record(key)
            self._keys[scan.identity] = key
            earlier += (key,) if record.metadata else ()


def _fingerprint(models: ModelSettings) -> str:
    """Hash the software's version and the models' cards, which hold the hashes of their arrays."""
    parts = [
        [file_sha256(card) for card in sorted(value.rglob(CARD))]
        if isinstance(value, Path)
        else value
        for _, value in models
    ]
    return digest_of(VERSION, parts)
