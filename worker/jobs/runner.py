"""What a worker process does with one hint."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from threading import Event, Thread

import torch
from sqlalchemy.exc import SQLAlchemyError

from ai.analyzer import Analyzer
from worker.db.engine import connect
from worker.delivery.outbox import Parcel
from worker.history.matching import History
from worker.history.pairing import pair
from worker.history.stored import Stored, history_of
from worker.jobs import claims
from worker.logs import describe
from worker.pipeline import process
from worker.settings import Settings
from worker.spool import Spool

logger = logging.getLogger(__name__)

_WAIT_AFTER_ERROR = timedelta(seconds=10)


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._database, self._spool = connect(settings.database), Spool(settings.data_dir)
        self._lease = timedelta(seconds=settings.worker.lease_s)
        # More threads than cores is many times slower.
        torch.set_num_threads(max(1, torch.get_num_threads() // settings.worker.concurrency))

    @cached_property
    def _analyzer(self) -> Analyzer:
        return Analyzer(self._settings.models.segmenter, self._settings.models.classifier)

    def run(self, scan_id: int) -> None:
        with self._database.begin() as session:
            worker = f"{socket.gethostname()}:{os.getpid()}"
            held = claims.claim(session, scan_id, worker, self._lease)
        if held is None:
            return
        try:
            with self._renewing(held):
                self._analyze(held)
        except Exception as error:  # MemoryError too, on which Celery would stop the whole worker
            logger.exception("Scan %d: attempt %d went wrong.", scan_id, held.attempt)
            with self._database.begin() as session:
                claims.give_up(session, held, describe(error), _WAIT_AFTER_ERROR)

    def _analyze(self, held: claims.Claim) -> None:
        done = process(
            self._spool.root / held.path,
            self._analyzer,
            partial(self._history, held.scan_id),
            report_ms=held.report_ms,
            sender=held.sender,
        )
        parcels = [
            Parcel(kind, dataset.SOPInstanceUID, self._spool.keep_result(dataset))
            for kind, dataset in done.objects.items()
        ]
        destinations = [each.name for each in self._settings.destinations]
        with self._database.begin() as session:
            recorded = claims.finish(session, held, done.findings, parcels, destinations)
            if recorded and done.measured and done.header:
                pair(session, recorded, done.measured, done.header, self._spool, destinations)
        if recorded:
            outcome, reason = done.findings.outcome, done.findings.reason
            logger.info("Scan %d %s. %s", held.scan_id, outcome, reason or "")
            return
        logger.warning("Scan %d passed to another worker, so this result is dropped.", held.scan_id)
        for parcel in parcels:
            self._spool.discard(parcel.path)

    def _history(self, scan_id: int) -> History[Stored]:
        with self._database.begin() as session:
            return history_of(session, scan_id)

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
