"""The `history` query: one patient's visits, with the trend as it now stands."""

from collections.abc import Iterator
from itertools import groupby
from typing import ClassVar, Self

from pydantic import model_validator

from ai.core.findings import Findings
from worker.audit.filters import Filters, iter_matching
from worker.audit.records import join_notes
from worker.audit.results import WITH_DETAIL, ResultRow, select_current_results, time_key
from worker.audit.values import HEADLINES
from worker.db.engine import Database
from worker.db.tables import Result, Scan
from worker.patients.filing import Filing
from worker.patients.stored_history import StoredResult, latest_segmenters, load_history
from worker.pipeline.history import History
from worker.pipeline.identity_cautions import identity_cautions


class HistoryFilters(Filters, frozen=True):
    """Filters that require a patient."""

    @model_validator(mode="after")
    def _check_patient(self) -> Self:
        if not (self.patient or self.record):
            raise ValueError("name the patient, by ID or by record")
        return self


class HistoryRow(ResultRow, frozen=True):
    """A visit as the patient's history now shows it, which can differ from its report."""

    COLUMNS: ClassVar = {
        "issuer": "patient.issuer",
        "eye": "eye",
        "scanned_on": "scanned_on",
        "scan": "scan",
        **HEADLINES,
        "difference_um": "inter_eye.difference_um",
        "device": "device",
        "segmenter": "segmenter",
        "record": "patient.record",
        "notes": "notes",
    }

    device: str = ""
    measured_again: bool = False  # by a later segmenter than its report's

    @property
    def segmenter(self) -> str | None:
        """The first 12 digits of the segmenter's SHA-256."""
        return self.models.segmenter_sha256[:12] if self.models else None

    @property
    def notes(self) -> str:
        return join_notes(self.reason, *self.follow_up(), *self.cautions, self.notice)


def device_of(scan: Scan) -> str:
    """Return the manufacturer and model name of the device that took a scan."""
    return f"{scan.manufacturer} {scan.model_name}".strip()


def history(database: Database, filters: HistoryFilters) -> Iterator[HistoryRow]:
    """List one patient's visits, eye by eye and oldest first, with the trend as it now stands.

    Unlike a report, it takes in visits that came late, optic neuritis and a new segmenter.
    """
    query = (
        select_current_results(filters)
        .where(Result.segmenter_sha256.is_not(None))
        .options(*WITH_DETAIL)
    )
    found = sorted(iter_matching(database, filters, query, Result.id), key=time_key)
    found.sort(key=lambda each: (each.scan.record_id, each.eye != "R"))
    for _, own in groupby(found, lambda each: each.scan.record_id):
        visits = list(own)
        with database.begin() as session:
            past = load_history(session, visits[0].scan_id)
        for each in visits:
            row, findings = ResultRow.of(each), _as_now_shown(each, past)
            is_again = bool(findings and findings.models != row.models)
            values = dict(row) | dict(findings or {})
            yield HistoryRow(**values, device=device_of(each.scan), measured_again=is_again)


def _as_now_shown(result: Result, past: History[StoredResult]) -> Findings | None:
    """Return a visit's findings by its eye's latest segmenter, against the present history."""
    if not (stored := next((each for each in past.scans if each.result_id == result.id), None)):
        return None
    shown = stored.by(latest_segmenters(past)[stored.acquisition.eye]) or stored
    findings = past.follow_up(shown) if shown.findings.quality.passed else shown.findings
    filing = Filing.of(result.scan)
    return findings.with_cautions(
        [] if shown is stored else identity_cautions(filing.doubt, filing.correction)
    )
