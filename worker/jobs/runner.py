"""What a worker process does with one hint."""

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
from threading import Event, Thread
from typing import TypeVar

import torch
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from ai.analyses.analyzer import Analyzer
from ai.core.codes import Reason, ReasonCode
from ai.core.findings import Findings, Outcome
from ai.network.hardware import gpu_fault
from dicom_io.reading.scan import geometry_signature
from worker.core.enums import RESULT_KINDS, ObjectKind
from worker.core.logs import DeduplicatingLogger, describe
from worker.db.engine import connect
from worker.db.tables import Delivery
from worker.delivery.rejecting import cited
from worker.pipeline.history import History
from worker.pipeline.processing import PriorResults, Processed, process
from worker.queue import claims
from worker.results.recording import AnalysisInputs, Recorded, Recording
from worker.results.stored_history import Stored, history_of
from worker.results.studies import reopen_outdated, study_of
from worker.settings.model import Settings
from worker.storage.reconciliation import reconcile_files
from worker.storage.spool import Spool, StagedFiles

logger = logging.getLogger(__name__)

T = TypeVar("T")
_FENCED = "Scan %d is no longer this worker's, so it stops here."
_NOT_WANTED = Findings.unmeasured(
    Outcome.SKIPPED, Reason(ReasonCode.NOT_REQUESTED, "Its route asks for no analysis.")
)


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lease = settings, settings.worker.lease
        self._database, self._spool = connect(settings.database), Spool(settings.data_dir)
        self._uses_gpu = False
        # More threads than cores is many times slower.
        torch.set_num_threads(max(1, torch.get_num_threads() // settings.worker.concurrency))

    @cached_property
    def _analyzer(self) -> Analyzer:
        models = self._settings.models
        analyzer = Analyzer(models.segmenter, models.classifier, models.runtime)
        self._uses_gpu = "cuda" in analyzer.models.runtime
        gc.freeze()  # or each full collection walks all that torch has loaded, for half a second
        gc.set_threshold(20_000)
        return analyzer

    def run(self, hinted: int, task: str | None = None) -> None:
        if (held := _retry_on_outage(partial(self._claim, hinted, task))) is None:
            return
        drafts, has_failed = StagedFiles(self._spool, held.scan_id, held.attempt), False
        try:
            with self._renewing(held):
                while self._analyze(held, drafts) == Recorded.OUTDATED:
                    logger.info(
                        "Scan %d is analysed again, beside what came meanwhile.", held.scan_id
                    )
        except Exception as error:  # MemoryError too, on which Celery would stop the whole worker
            has_failed = True
            if _retry_on_outage(partial(self._give_up, held, describe(error))):
                logger.exception("Scan %d: attempt %d went wrong.", held.scan_id, held.attempt)
            else:  # the sweep takes a stale worker's files from under it
                logger.warning(_FENCED, held.scan_id)
        with suppress(SQLAlchemyError):  # the listener's sweep will
            reconcile_files(self._database, self._spool, drafts.marks, ours=True)
        gc.collect()  # the page's figure and the data sets are cycles, which hold large arrays
        if has_failed and self._uses_gpu and (fault := gpu_fault()):
            # A CUDA error breaks its process for good. Celery starts another, which tries the GPU
            # anew and takes the processor if it still fails.
            logger.error("The GPU no longer works (%s), so this process is replaced.", fault)
            os._exit(1)

    def _claim(self, hinted: int, task: str | None) -> claims.Claim | None:
        with self._database.begin() as session:
            worker, first = (
                f"{socket.gethostname()}:{os.getpid()}",
                claims.first_in_line(session, hinted),
            )
            return claims.claim(session, first, worker, self._lease, task)

    def _give_up(self, held: claims.Claim, why: str) -> bool:
        with self._database.begin() as session:
            return claims.give_up(session, held, why, self._lease / 6)

    def _analyze(self, held: claims.Claim, drafts: StagedFiles) -> Recorded:
        to = self._settings.destinations
        basis, earlier = _retry_on_outage(partial(self._load_context, held))
        done = Processed(_NOT_WANTED)
        if held.analyze:
            done = process(
                self._spool.root / held.path,
                self._analyzer,
                partial(_retry_on_outage, partial(self._history, held.scan_id, basis)),
                report_ms=held.report_ms,
                sender=held.sender,
                study=basis.study,
                earlier=earlier,
                capture=any(ObjectKind.SC in each.objects for each in to),
            )
        recorded = _retry_on_outage(
            partial(Recording(held, done, basis, drafts, to).record, self._database)
        )
        if recorded == Recorded.YES:
            findings = done.findings
            logger.info("Scan %d %s. %s", held.scan_id, findings.outcome, findings.reason or "")
        elif recorded == Recorded.FENCED:
            logger.warning(_FENCED, held.scan_id)
        return recorded

    def _load_context(self, held: claims.Claim) -> tuple[AnalysisInputs, PriorResults | None]:
        reopen_outdated(self._database, held, self._spool)
        root = self._spool.root
        with self._database.begin() as session:
            study = study_of(session, held.scan_id, root)
            sent = select(Delivery).filter_by(scan_id=held.scan_id).order_by(Delivery.id)
            rows = session.scalars(
                sent.where(Delivery.result_id.is_not(None), Delivery.may_be_held())
            )
            earlier = _earlier(list(rows), root)
        return AnalysisInputs(
            study, geometry_signature(root / held.path, study) if held.analyze else None
        ), earlier

    def _history(self, scan_id: int, basis: AnalysisInputs) -> History[Stored]:
        with self._database.begin() as session:
            history = history_of(session, scan_id, self._spool.root)
        basis.history = [each.result_id for each in history.scans]
        return history

    @contextmanager
    def _renewing(self, held: claims.Claim) -> Iterator[None]:
        done = Event()

        def renew() -> None:
            while not done.wait(self._lease.total_seconds() / 4):
                with suppress(SQLAlchemyError), self._database.begin() as session:
                    claims.renew(session, held, self._lease)

        Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def _earlier(sent: list[Delivery], root: Path) -> PriorResults | None:
    if not sent:
        return None
    last = [cited(each, root) for each in [e for e in sent if e.kind == ObjectKind.SR][-1:]]
    return PriorResults(
        any(each.rejected for each in sent if each.kind in RESULT_KINDS), [*filter(None, last)]
    )


def _retry_on_outage(step: Callable[[], T]) -> T:
    """A full disk or a database that is down is no fault of the scan, so it costs no attempt and
    no second analysis. The time limit ends the wait.
    """
    complaints = DeduplicatingLogger(logger)
    while True:
        try:
            return step()
        except DBAPIError as error:
            if not (isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            complaints.say("A worker is waiting for the database.")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            complaints.say("A worker is waiting for room on the disk.")
        time.sleep(1)
