"""Relate a run's analysed scans to each other: visits, fellow eyes and duplicates."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ai.comparison.inter_eye import compare_eyes
from ai.core.findings import Outcome
from dicom_io.reading.files import read_header
from worker.core.enums import ObjectKind
from worker.offline.jobs import RunOptions
from worker.offline.people import Subject
from worker.offline.planning import Identity, PlannedScan
from worker.offline.run_folder import Files, ListedScan, RunFolder, digest_of
from worker.pipeline.history import MeasuredScan


class _Comparison(BaseModel):
    files: Files


def list_scans(
    scans: Sequence[PlannedScan],
    subjects: Sequence[Subject],
    keys: Mapping[Identity, str],
    folder: RunFolder,
    options: RunOptions,
) -> Iterator[ListedScan]:
    """Yield a row for each of `scans`. `keys` has each one's record, by its identity."""
    originals = _originals(scans, keys, folder)
    distinct = {each.identity for each in originals}
    related: dict[Identity, dict[str, Any]] = {}
    for subject in subjects:
        related |= _relate(subject, keys, distinct, folder, options)
    for scan, original in zip(scans, originals, strict=True):
        row, taken = scan.row, scan.taken
        yield ListedScan(
            source=scan.name,
            path=str(scan.source.path.absolute()),
            number=scan.number,
            key=keys[scan.identity],
            visit=row.visit,
            group=row.group,
            taken=taken.date() if taken else None,
            age=scan.age,
            sex=row.sex or scan.summary.patient.sex,
            device=scan.device,
            duplicate_of=None if original is scan else original.name,
            **related[scan.identity],
        )


def _originals(
    scans: Sequence[PlannedScan], keys: Mapping[Identity, str], folder: RunFolder
) -> list[PlannedScan]:
    """Return the scan of which each is a copy, or else itself. One that is not read is no copy.

    Among copies, the original has passed quality, is in the manifest, has the fewest cautions, and
    has the shortest name, in that order.
    """
    digests: list[object] = []
    best: dict[object, tuple[tuple[int, ...], PlannedScan]] = {}
    for number, scan in enumerate(scans):
        record, row = folder.record(key := keys[scan.identity]), scan.row
        is_read = record.findings.outcome != Outcome.FAILED
        digests.append(digest := record.digest or (key if is_read else number))
        found, is_labeled = record.findings, bool(row.subject or row.group)
        rank = found.quality.passed, is_labeled, -len(found.cautions), -len(scan.source.path.name)
        if digest not in best or rank > best[digest][0]:
            best[digest] = rank, scan
    return [best[each][1] for each in digests]


def _relate(
    subject: Subject,
    keys: Mapping[Identity, str],
    distinct: set[Identity],
    folder: RunFolder,
    options: RunOptions,
) -> dict[Identity, dict[str, Any]]:
    """Return the fields of `ListedScan` that depend on a person's other scans, by identity."""
    records = {each.identity: folder.record(keys[each.identity]) for each in subject.scans}
    segmented = [each for each in subject.scans if records[each.identity].metadata]
    first_day = min((each.taken.date() for each in segmented if each.taken), default=None)

    def day_of(scan: PlannedScan) -> tuple[object, ...]:
        found = records[scan.identity].findings
        return scan.taken and scan.taken.date(), found.eye, bool(found.ring)

    def visit_of(scan: PlannedScan) -> tuple[object, ...]:
        when, *kind = day_of(scan)
        return scan.row.visit or when or scan.identity, *kind

    originals = [each for each in segmented if each.identity in distinct]
    visits, days = Counter(map(visit_of, originals)), set(map(day_of, originals))
    # A copy must not be paired with the fellow eye in place of its original.
    segmented = [e for e in segmented if e.identity in distinct or day_of(e) not in days]
    related: dict[Identity, dict[str, Any]] = {
        each.identity: {
            "subject": subject.name,
            "identity_doubt": subject.doubt,
            "day": (each.taken.date() - first_day).days if each.taken and first_day else None,
            "other_scans": max(0, visits[visit_of(each)] - 1),
            "files": options.wanted(records[each.identity].files),
        }
        for each in subject.scans
    }
    history = folder.history(keys[each.identity] for each in segmented if segmented[1:])
    planned = {id(measured): each for measured, each in zip(history.scans, segmented, strict=False)}
    for scan in history.scans:
        if not ((pair := history.pair_of(scan)) and pair[0] is scan):
            continue
        right, left = (planned[id(each)] for each in pair)
        files = Files()
        if ObjectKind.SR in options.objects:
            source = records[right.identity].files.get(ObjectKind.SOURCE)
            key = digest_of("comparison", keys[right.identity], keys[left.identity])
            files = _comparison(
                pair, folder.out / source if source else right.source.path, key, folder
            )
        for each in (related[right.identity], related[left.identity]):
            each["inter_eye"] = compare_eyes(*(measured.findings for measured in pair))
            each["files"] |= files
    return related


def _comparison(
    pair: tuple[MeasuredScan, MeasuredScan], source: Path, key: str, folder: RunFolder
) -> Files:
    """Write a visit's inter-eye SR, unless an earlier run has. `source` is the right eye's file."""
    known = folder.load(_Comparison, key)
    if not (known and all((folder.out / name).is_file() for name in known.files.values())):
        # These load highdicom and ReportLab, which most runs need only in their workers.
        from worker.offline.converting import save_objects
        from worker.pipeline.visit_reports import compare_pair

        _, report = compare_pair(*pair, read_header(source))
        known = _Comparison(files=save_objects({ObjectKind.COMPARISON: report}, folder.out))
        folder.save(key, known)
    return known.files
