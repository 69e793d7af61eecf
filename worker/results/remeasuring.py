"""Measure an eye's other visits again, so that its trend survives an upgrade or a moved grid.

The numbers are stored beside each visit's result, and nothing is sent to a PACS.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from ai.analyses.analyzer import Analyzer
from ai.comparison.same_eye import VesselPattern
from dicom_io.core.errors import ReadError
from dicom_io.core.product import VERSION
from dicom_io.reading.acquisition import Acquisition
from dicom_io.reading.scan import read_scan
from worker.core.enums import UNFINISHED, StepState
from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import Recall, Remeasurement, Result, Scan
from worker.patients.filing import Filing
from worker.patients.recalls import request_recalls
from worker.patients.stored_history import StoredResult, load_history, save_matches
from worker.pipeline.comparability import have_same_setup
from worker.pipeline.history import MeasuredScan, basis_of
from worker.pipeline.matching import VesselMatcher, same_spot
from worker.pipeline.processing import read_error_findings
from worker.pipeline.reviewing import PlacedGrid, analyze_as_reviewed
from worker.queue.claims import study_is_retained
from worker.results.reviews import last_review, load_standing
from worker.results.studies import check_inputs, load_study
from worker.settings.model import Settings
from worker.storage.integrity import DamagedFileError
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)

MAX_RECALL_WAIT = timedelta(minutes=2)  # then the scan is reported without the missing visits


class AwaitingRecallError(Exception):
    """A scan's report must wait until earlier visits are back from the PACS."""


@dataclass(frozen=True)
class Remeasurer:
    """Prepares the history of one scan that is being analysed."""

    settings: Settings
    database: Database
    analyzer: Analyzer
    scan_id: int

    def run(self, new: Acquisition) -> None:
        """Measure the visits that `new` can be compared with, and that this segmenter has not.

        Raise AwaitingRecallError if some have first to be fetched from a PACS.
        """
        with self.database.begin() as session:
            stale = self._stale(session, new)
            retained = _retained(session, stale)
            deleted = (each for each in stale if each not in retained)
            wanted = {each.scan_id for each in deleted if each.segmenter != self._segmenter}
            must_wait = self._recall(session, wanted)
        if must_wait:
            raise AwaitingRecallError
        for each in retained:
            self._measure(each)

    def align(self, new: MeasuredScan) -> None:
        """Measure the earlier visits whose grid is on another spot than that of `new`."""
        with self.database.begin() as session:
            visits = load_history(session, self.scan_id).of_eye(new.acquisition)
            apart = [
                each
                for each in visits
                if have_same_setup(each.acquisition, new.acquisition)
                and str(each.acquisition.taken) < str(new.acquisition.taken)
                and (measured := each.by(new.segmenter))
                and measured.findings.quality.passed
                and not (each.on(new.basis) or each.is_held)
            ]
            retained = _retained(session, apart)
        for each in retained:
            self._measure(each, new)

    @property
    def _segmenter(self) -> str:
        return self.analyzer.models.segmenter_sha256

    def _stale(self, session: Session, new: Acquisition) -> list[StoredResult]:
        """List the visits to measure, oldest first. One without a vessel pattern counts too."""
        history = load_history(session, self.scan_id, self.settings.data_dir)
        stale = [
            each
            for each in history.of_eye(new)
            if have_same_setup(each.acquisition, new)
            and not any(basis.startswith(self._segmenter) for basis in each.remeasured)
            and (each.findings.quality.passed or not each.findings.signature)  # signed as failed
            and (
                each.segmenter != self._segmenter
                or (each.findings.quality.passed and not (each.pattern or each.is_ring))
            )
        ]
        # A later visit that is queued gets its own analysis, and this report does not need it.
        later = (e.scan_id for e in stale if str(e.acquisition.taken) >= str(new.taken))
        queued = select(Scan.id).where(Scan.id.in_(later), Scan.state.in_(UNFINISHED))
        skipped = set(session.scalars(queued))
        return [each for each in stale if each.scan_id not in skipped]

    def _recall(self, session: Session, scan_ids: set[int]) -> bool:
        """Ask once for these scans from a PACS. Return whether to wait for any."""
        if not (scan_ids and self.settings.dicom_destinations):
            return False
        since = select(Scan.waiting_since()).filter_by(id=self.scan_id).scalar_subquery()
        asked = select(Recall).where(Recall.scan_id.in_(scan_ids), Recall.requested_at >= since)
        asked = asked.filter_by(waiting_id=self.scan_id)
        new = scan_ids - {each.scan_id for each in session.scalars(asked)}
        request_recalls(session, new, self.scan_id)
        is_recent = Recall.requested_at > now(session) - MAX_RECALL_WAIT
        return bool(session.scalar(asked.filter_by(state=StepState.PENDING).where(is_recent)))

    def _measure(self, visit: StoredResult, like: MeasuredScan | None = None) -> None:
        """Measure a visit about its own grid, or on the spot where `like` has its grid."""
        root = self.settings.data_dir
        with self.database.begin() as session:
            scan = session.get_one(Scan, visit.scan_id)
            study, history = (
                load_study(session, scan.id, root),
                load_history(session, scan.id, root),
            )
            signed = last_review(session, scan.id)
        matcher, pattern = VesselMatcher(visit.acquisition, self._segmenter), None
        try:
            check_inputs(self.database, root, scan, study)
            source = read_scan(root / scan.path, study, Filing.of(scan).correction)
            review = load_standing(self.database, root, signed)
            place_grid: Callable[[VesselPattern], PlacedGrid] = partial(matcher.match, history)
            if like and (center := same_spot(like, visit.by(self._segmenter) or visit)):
                place_grid = partial(_fixed_grid, PlacedGrid(center, like.findings.grid_moved_at))
                review = review and review.without_grid()
            analysis, _ = analyze_as_reviewed(source, self.analyzer, place_grid, review)
            findings, pattern = analysis.findings, analysis.pattern and analysis.pattern.to_bytes()
        except ReadError as error:
            findings = read_error_findings(error)
        except DamagedFileError:  # which has raised its alarm
            return
        except Exception:  # an earlier visit must not cost the new scan its report
            logger.exception("Scan %d could not be measured again.", scan.id)
            return
        with self.database.begin() as session:
            acquire_lock(session, LockKind.PATIENT)
            basis = like.basis if like else basis_of(self._segmenter, findings.grid_moved_at)
            row = {"result_id": visit.result_id, "basis": basis}
            stands = select(Result.id).where(Result.id == visit.result_id, Result.feeds_trends())
            if not session.scalar(stands) or session.scalar(
                select(Remeasurement.id).filter_by(**row)
            ):
                return
            session.add(
                Remeasurement(
                    **row,
                    created_at=now(session),
                    software_version=VERSION,
                    findings=findings.model_dump(mode="json"),
                    pattern=pattern,
                )
            )
            save_matches(session, scan.id, matcher.matches)
            record_event(
                session,
                Action.REMEASUREMENT,
                [scan.id],
                segmenter=self._segmenter,
                after=self.scan_id,
            )
        logger.info("Scan %d is measured again, for the trend of scan %d.", scan.id, self.scan_id)


def _retained(session: Session, visits: list[StoredResult]) -> list[StoredResult]:
    """Return those of the visits whose studies retention has not deleted."""
    scans = select(Scan.id).where(Scan.id.in_(e.scan_id for e in visits), study_is_retained())
    numbers = set(session.scalars(scans))
    return [each for each in visits if each.scan_id in numbers]


def _fixed_grid(grid: PlacedGrid, _: VesselPattern) -> PlacedGrid:
    return grid
