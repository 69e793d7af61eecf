"""The body of the Celery task: claim a scan, analyse it and record the result."""

import errno
import gc
import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Event, Thread
from typing import TypeVar

import torch
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import configure_mappers

from ai.analyses.analyzer import Analyzer
from ai.core.codes import Reason, ReasonCode
from ai.core.findings import Findings, Outcome
from ai.datasets.phantom import make_phantom
from ai.network.hardware import gpu_fault
from dicom_io.reading.acquisition import Acquisition
from dicom_io.reading.scan import geometry_signature
from dicom_io.writing.tomogram import build_tomogram
from worker.core.enums import DEFAULT_KINDS, RESULT_KINDS, AnalysisKind, ObjectKind, StepState
from worker.core.logs import DeduplicatingLogger, describe_error
from worker.db.engine import ANSWER_S, connect
from worker.db.failures import is_outage
from worker.db.tables import Damage, Delivery, Recall, Scan
from worker.delivery.rejecting import load_identity
from worker.patients.filing import Filing
from worker.patients.stored_history import StoredResult, load_history
from worker.pipeline.history import History
from worker.pipeline.processing import PriorResults, ProcessedScan, process
from worker.queue import claims
from worker.rendering.contents import ReportStyle
from worker.results.recording import AnalysisInputs, Recorded, ResultRecorder
from worker.results.refiling import complete_demographics, settle_arrival
from worker.results.remeasuring import MAX_RECALL_WAIT, AwaitingRecallError, Remeasurer
from worker.results.reviews import last_review, load_standing
from worker.results.studies import check_inputs, load_study, requeue_outdated
from worker.settings.model import Settings
from worker.storage.integrity import DamagedFileError
from worker.storage.reconciliation import reconcile_files
from worker.storage.spool import Spool, StagedFiles

logger = logging.getLogger(__name__)

T = TypeVar("T")
_WARM_UP_SHAPE = 25, 256, 512
_FENCED = "Scan %d is no longer this worker's: its claim was lost, so this attempt is dropped."
_NOT_REQUESTED = Findings.unmeasured(
    Outcome.SKIPPED, Reason(ReasonCode.NOT_REQUESTED, "Its route asks for no analysis.")
)


class Runner:
    """Analyses scans in one worker process, which loads the models once."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lease = settings, settings.worker.lease
        self._database, self._spool = connect(settings.database, ANSWER_S), Spool(settings.data_dir)
        self._kinds = {*DEFAULT_KINDS, *(k for to in settings.destinations for k in to.objects)}
        self._uses_gpu = False
        # Share the cores among the pool's processes: more threads than cores is many times slower.
        torch.set_num_threads(max(1, torch.get_num_threads() // settings.worker.concurrency))

    @cached_property
    def _analyzer(self) -> Analyzer:
        models = self._settings.models
        analyzer = Analyzer(models.segmenter, models.classifier, models.runtime, models.reference)
        self._uses_gpu = "cuda" in analyzer.models.runtime
        return analyzer

    def load_models(self) -> Analyzer:
        """Load the models now, and not for the first scan. Raise UserError if they are unusable."""
        return self._analyzer

    def warm_up(self) -> None:
        """Analyse a small synthetic eye, so that the first scan does not wait for imports, fonts
        and kernels. Nothing is stored.
        """
        configure_mappers()
        eye = build_tomogram(make_phantom(_WARM_UP_SHAPE).volume)
        with NamedTemporaryFile() as file:
            eye.save_as(file.name, enforce_file_format=True)
            style = ReportStyle(frozenset(AnalysisKind), self._settings.reports.paper)
            process(Path(file.name), self._analyzer, style=style, kinds=self._kinds)

    def run(self, scan_id: int, task: str | None = None) -> None:
        """Claim the scan, or a more urgent one, and analyse it under a lease. Do nothing if it is
        no longer queued. After an error, queue it again if it has attempts left.
        """
        if (claim := _retry_on_outage(partial(self._claim, scan_id, task))) is None:
            return
        staged, has_failed = StagedFiles(self._spool, claim.scan_id, claim.attempt), False
        try:
            with self._renewing_lease(claim):
                while self._analyze(claim, staged) == Recorded.OUTDATED:
                    logger.info("Scan %d is analysed again: its inputs changed.", claim.scan_id)
        except AwaitingRecallError:
            _retry_on_outage(partial(self._postpone, claim))
        except DamagedFileError as error:
            _retry_on_outage(
                partial(self._fail, claim, Reason(ReasonCode.DAMAGED_IN_SPOOL, str(error)))
            )
        except Exception as error:  # MemoryError too, on which Celery would stop the whole worker
            has_failed = True
            if _retry_on_outage(partial(self._give_up, claim, describe_error(error))):
                logger.exception("Scan %d: attempt %d failed.", claim.scan_id, claim.attempt)
            else:  # expected, since the file sweep deletes the files of a worker with a lost claim
                logger.warning(_FENCED, claim.scan_id)
        with suppress(SQLAlchemyError):  # the listener's file sweep will do it later
            reconcile_files(self._database, self._spool, staged.marks, ours=True)
        gc.collect()  # the PDF's figure and the datasets hold large arrays in reference cycles
        if has_failed and self._uses_gpu and (fault := gpu_fault()):
            # A CUDA error breaks its process for good. Celery starts another, which tries the GPU
            # again and falls back to the CPU if it still fails.
            logger.error("The GPU no longer works (%s), so this process is replaced.", fault)
            os._exit(1)

    def _claim(self, scan_id: int, task: str | None) -> claims.Claim | None:
        with self._database.begin() as session:
            worker = f"{socket.gethostname()}:{os.getpid()}"
            first = claims.next_to_claim(session, scan_id)
            return claims.claim_scan(session, first, worker, self._lease, task)

    def _give_up(self, claim: claims.Claim, why: str) -> bool:
        """Release the scan after a failed attempt. Return False if the claim was already lost."""
        with self._database.begin() as session:
            return claims.fail_attempt(session, claim, why, self._lease / 6)

    def _fail(self, claim: claims.Claim, reason: Reason) -> None:
        with self._database.begin() as session:
            claims.fail_scan(session, claim, reason)
            session.flush()
            # A resend that has mended the file meanwhile found this scan running, and left it.
            study = select(Scan.id).filter_by(
                study_instance_uid=session.get_one(Scan, claim.scan_id).study_instance_uid
            )
            if not session.scalar(select(Damage.id).where(Damage.scan_id.in_(study)).limit(1)):
                claims.retry_failed(session, Scan.id == claim.scan_id)
        logger.warning("Scan %d failed. %s", claim.scan_id, reason.text)

    def _postpone(self, claim: claims.Claim) -> None:
        """Release a scan until its earlier visits are back. The last to arrive ends the wait."""
        with self._database.begin() as session:
            session.execute(select(Scan.id).filter_by(id=claim.scan_id).with_for_update())
            pending = select(Recall.id).filter_by(waiting_id=claim.scan_id, state=StepState.PENDING)
            claims.postpone(
                session, claim, MAX_RECALL_WAIT * bool(session.scalar(pending.limit(1)))
            )
        logger.info("Scan %d waits for earlier visits to come back from a PACS.", claim.scan_id)

    def _analyze(self, claim: claims.Claim, staged: StagedFiles) -> Recorded:
        inputs, earlier = _retry_on_outage(partial(self._load_context, claim))
        processed = ProcessedScan(_NOT_REQUESTED)
        if claim.analyze:
            processed = process(
                path := self._spool.root / claim.path,
                self._analyzer,
                lambda new: _retry_on_outage(partial(self._load_history, claim, inputs, new)),
                style=inputs.style,
                sender=claim.sender,
                study=inputs.study,
                earlier=earlier,
                kinds=self._kinds,
                correction=inputs.filing.correction,
                doubt=inputs.filing.doubt,
                review=_retry_on_outage(
                    partial(load_standing, self._database, self._spool.root, inputs.review)
                ),
                policy=inputs.policy,
                align=lambda new: _retry_on_outage(partial(self._remeasurer(claim).align, new)),
            )
            inputs.geometry = processed.geometry or geometry_signature(
                path, inputs.study, inputs.filing.correction
            )
            _retry_on_outage(partial(self._check_again, claim, inputs))
        recorder = ResultRecorder(claim, processed, inputs, staged, self._settings.destinations)
        recorded = _retry_on_outage(partial(recorder.record, self._database))
        if recorded == Recorded.YES:
            findings = processed.findings
            logger.info("Scan %d %s. %s", claim.scan_id, findings.outcome, findings.reason or "")
        elif recorded == Recorded.FENCED:
            logger.warning(_FENCED, claim.scan_id)
        return recorded

    def _load_context(self, claim: claims.Claim) -> tuple[AnalysisInputs, PriorResults | None]:
        """Load the scan's study and prior results, check its files, and requeue what it upsets."""
        root = self._spool.root
        with suppress(DamagedFileError):  # raised again below, once a correction is settled
            complete_demographics(self._database, root, claim.scan_id)
        settle_arrival(self._database, self._spool, claim.scan_id)
        with self._database.begin() as session:
            study = load_study(session, claim.scan_id, root)
            filing = Filing.of(scan := session.get_one(Scan, claim.scan_id))
            review = last_review(session, scan.id)
            corrected = session.scalars(select(Scan.id).filter_by(replaced_by=claim.scan_id))
            sent = select(Delivery).where(Delivery.scan_id.in_([claim.scan_id, *corrected]))
            sent = sent.where(Delivery.result_id.is_not(None), Delivery.may_have_arrived())
            earlier = _prior_results(list(session.scalars(sent.order_by(Delivery.id))), root)
        check_inputs(self._database, root, scan, study)
        requeue_outdated(self._database, scan, study, self._spool)
        style = ReportStyle(scan.analyses, self._settings.reports.paper)
        return AnalysisInputs(study, filing, scan.review, review, style), earlier

    def _check_again(self, claim: claims.Claim, inputs: AnalysisInputs) -> None:
        """Check the hashes once more, since the analysis read its files after the first check."""
        with self._database.begin() as session:
            scan = session.get_one(Scan, claim.scan_id)
        check_inputs(self._database, self._spool.root, scan, inputs.study)

    def _load_history(
        self, claim: claims.Claim, inputs: AnalysisInputs, new: Acquisition
    ) -> History[StoredResult]:
        """Load the patient's history as this segmenter measures it, and note that in `inputs`."""
        if inputs.history is None:
            self._remeasurer(claim).run(new)
        with self._database.begin() as session:
            history = load_history(session, claim.scan_id, self._spool.root)
        inputs.history = {
            (each.scan_id, each.acquisition.eye, each.review_id) for each in history.scans
        }
        return history

    def _remeasurer(self, claim: claims.Claim) -> Remeasurer:
        return Remeasurer(self._settings, self._database, self._analyzer, claim.scan_id)

    @contextmanager
    def _renewing_lease(self, claim: claims.Claim) -> Iterator[None]:
        """Renew the claim's lease from a background thread while the block runs."""
        done = Event()

        def renew() -> None:
            while not done.wait(self._lease.total_seconds() / 4):
                with suppress(SQLAlchemyError), self._database.begin() as session:
                    claims.renew_lease(session, claim, self._lease)

        Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def _prior_results(sent: list[Delivery], root: Path) -> PriorResults | None:
    """Summarize a scan's earlier deliveries: whether any was rejected, and the last reports."""
    if not sent:
        return None
    reports = {e.kind: e for e in sent if e.kind in (ObjectKind.SR, ObjectKind.GRID)}
    last = [load_identity(each, root) for each in reports.values()]
    own = [each for each in sent if each.kind in RESULT_KINDS]
    count = len({each.result_id for each in sent})
    return PriorResults(any(each.rejected for each in own), [*filter(None, last)], count)


def _retry_on_outage(step: Callable[[], T]) -> T:
    """Retry `step` while the database is down or the disk is full, until the task's time limit.
    Neither is the scan's fault, so it costs no attempt and no second analysis.
    """
    warnings = DeduplicatingLogger(logger)
    while True:
        try:
            return step()
        except SQLAlchemyError as error:
            if not is_outage(error):
                raise
            warnings.warn_once("A worker is waiting for the database.")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            warnings.warn_once("A worker is waiting for room on the disk.")
        time.sleep(1)
