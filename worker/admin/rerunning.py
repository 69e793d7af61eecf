"""Compute a stored result again from its input, and compare. Nothing is stored or sent."""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy.orm import contains_eager

from ai.core.errors import UserError
from ai.core.findings import Findings, MeasuredValue
from ai.inference.runtime import Runtime
from ai.models.cards import (
    SEGMENTER_INSIDE,
    SHIPPED_CLASSIFIER,
    SHIPPED_SEGMENTER,
    Card,
    file_sha256,
)
from dicom_io.core.errors import ReadError
from dicom_io.core.product import VERSION
from dicom_io.reading.scan import read_scan
from worker.audit.records import AboutScan, joined
from worker.audit.results import ResultFilters, asked_for
from worker.db.engine import Database
from worker.db.paging import rows
from worker.db.tables import Result
from worker.results.studies import study_of
from worker.settings.model import Settings
from worker.trail.actions import Action
from worker.trail.writing import record_event

if TYPE_CHECKING:
    from ai.analyses.analyzer import Analyzer

# By unit. Another processor adds up in another order, which can move a last digit.
_TOLERANCE = {"um": 0.5, "mm3": 0.015, "nL": 1.0, "1": 0.05}
_MOST_LISTED = 5


class RerunVerdict(StrEnum):
    IDENTICAL = "identical"
    AGREES = "agrees"
    DIFFERS = "differs"
    NOT_RUN = "not_run"


class Rerun(AboutScan, frozen=True):
    result: int
    verdict: RerunVerdict
    values: int
    notes: str

    @property
    def agrees(self) -> bool:
        return self.verdict in (RerunVerdict.IDENTICAL, RerunVerdict.AGREES)


def rerun_all(settings: Settings, database: Database, filters: ResultFilters) -> Iterator[Rerun]:
    """Of the results that a model made."""
    query = asked_for(filters).where(Result.segmenter_sha256.is_not(None))
    for result in rows(database, query.options(contains_eager(Result.scan)), Result.id):
        then = Findings.model_validate(result.findings)
        assert then.models is not None
        try:
            again = _again(settings, database, result, then.models.runtime)
            verdict, notes = compare(then, again)
            if again.models and again.models.runtime != then.models.runtime:
                notes.append(f"It ran on {then.models.runtime}, and now on {again.models.runtime}.")
            values = len(list(then.measurements()))
        except UserError as reason:
            verdict, notes, values = RerunVerdict.NOT_RUN, [str(reason)], 0
        if result.software_version != VERSION:
            notes.append(f"Version {result.software_version} made it, and this is {VERSION}.")
        with database.begin() as session:
            record_event(
                session, Action.RERUN, [result.scan_id], attempt=result.attempt, verdict=verdict
            )
        yield Rerun(
            scan=result.scan_id,
            result=result.id,
            verdict=verdict,
            values=values,
            notes=joined(*notes),
        )


def compare(then: Findings, again: Findings) -> tuple[RerunVerdict, list[str]]:
    if (calls := _calls(then)) != (new_calls := _calls(again)):
        return RerunVerdict.DIFFERS, [f"It was {calls}, and is now {new_calls}."]
    old, new = ({_name(e): e for e in each.measurements()} for each in (then, again))
    faults = [f"{name} is withheld in only one." for name in sorted(old.keys() ^ new.keys())]
    faults += [
        f"{name} was {each.value}, and is now {new[name].value}."
        for name, each in old.items()
        if name in new and round(abs(each.value - new[name].value), 6) > _TOLERANCE[each.unit]
    ]
    if faults:
        return RerunVerdict.DIFFERS, [f"Values that differ: {len(faults)}.", *faults[:_MOST_LISTED]]
    return RerunVerdict.IDENTICAL if old == new else RerunVerdict.AGREES, []


def _calls(found: Findings) -> str:
    quality = "passed" if found.quality.passed else "not passed"
    wet = ", wet" if found.wet else ""
    return f"{found.outcome} (eye {found.eye}, quality {quality}{wet}, MS {found.ms.outcome.words})"


def _name(value: MeasuredValue) -> str:
    return f"{value.structure} {value.quantity} ({value.zone})"


def _again(settings: Settings, database: Database, result: Result, runtime: str) -> Findings:
    path, models = settings.data_dir / result.scan.path, settings.models
    if result.scan.deleted_at or not path.exists():
        raise UserError("Its input is deleted or missing: send its study to us again.")
    if file_sha256(path) != result.scan.sha256:
        raise UserError("Its input is damaged: run `octopacs verify`.")
    if result.input_sha256 != result.scan.sha256 and not result.scan.fingerprint:
        raise UserError("The file that we hold is not its input.")
    segmenters = (models.segmenter, models.classifier / SEGMENTER_INSIDE, SHIPPED_SEGMENTER)
    analyzer = _analyzer(
        _folder("segmenter", result.segmenter_sha256, segmenters),
        _folder("classifier", result.classifier_sha256, (models.classifier, SHIPPED_CLASSIFIER)),
        runtime,
    )
    with database.begin() as session:
        study = study_of(session, result.scan_id, settings.data_dir)
    try:
        scan = read_scan(path, study[: (result.settings or {}).get("study_objects")])
    except ReadError as reason:
        raise UserError(f"Its input is no longer read as a cube. {reason}") from None
    return analyzer.analyze(scan.volume).findings


def _folder(kind: str, sha256: str | None, candidates: tuple[Path, ...]) -> Path:
    for folder in candidates:
        with suppress(UserError):
            if Card.read(folder).sha256 == sha256:
                return folder
    raise UserError(
        f"Its {kind}, {sha256}, is not at hand: set OCTOPACS_MODELS__{kind.upper()} to its folder."
    )


@cache
def _analyzer(segmenter: Path, classifier: Path, runtime: str) -> "Analyzer":
    """On the result's own runtime, if this machine has it."""
    from ai.analyses.analyzer import Analyzer

    with suppress(UserError, ValueError):
        return Analyzer(segmenter, classifier, Runtime(runtime))
    return Analyzer(segmenter, classifier)
