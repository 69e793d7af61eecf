"""What a worker process does with one hint."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from functools import cached_property, partial
from threading import Event, Thread

import torch
from pydicom import Dataset
from sqlalchemy import update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from ai.analyzer import Analyzer
from dicom_io.reading.scan import reading_of
from worker.db.engine import connect
from worker.db.tables import Delivery, Result
from worker.delivery.outbox import Parcel
from worker.history.matching import History
from worker.history.pairing import pair
from worker.history.reporting import page_of
from worker.history.stored import PICTURES, Stored, history_of
from worker.jobs import claims
from worker.jobs.studies import reopen_outdated, study_of, was_reported
from worker.logs import describe
from worker.pipeline import Processed, process
from worker.settings import Kind, Settings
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
        path, destinations = self._spool.root / held.path, self._settings.destinations
        reopen_outdated(self._database, held, self._spool.root)
        with self._database.begin() as session:
            study = study_of(session, held.scan_id, self._spool.root)
            replaces = was_reported(session, held.scan_id)
        reading = reading_of(path, study)
        done = process(
            path,
            self._analyzer,
            partial(self._history, held.scan_id),
            report_ms=held.report_ms,
            sender=held.sender,
            study=study,
            replaces=replaces,
            capture=any(each.takes(Kind.SC) for each in destinations),
        )
        parcels = [self._parcel(kind, dataset) for kind, dataset in done.objects.items()]
        packed = done.measured.pictures if done.measured else None
        kept = {PICTURES: self._spool.keep_pictures(packed)} if isinstance(packed, bytes) else {}
        with self._database.begin() as session:
            # The localizer, or another part of the cube, may have come meanwhile.
            latest = study_of(session, held.scan_id, self._spool.root) if reading else study
            outdated = latest != study and reading_of(path, latest) != reading
            result = (
                None
                if outdated
                else claims.finish(session, held, done.findings, parcels, destinations)
            )
            if result:
                result.reading, result.files = reading, (result.files or {}) | kept
                self._pair(session, result, done, held)
        if result:
            logger.info("Scan %d %s. %s", held.scan_id, result.outcome, done.findings.reason or "")
            return
        for name in [*(parcel.path for parcel in parcels), *kept.values()]:
            self._spool.discard(name)
        if outdated:
            self._analyze(held)
        else:
            logger.warning(
                "Scan %d passed to another worker, so this result is dropped.", held.scan_id
            )

    def _pair(self, session: Session, result: Result, done: Processed, held: claims.Claim) -> None:
        if not (done.measured and done.header):
            return
        to = self._settings.destinations
        fellow = pair(session, result, done.measured, done.header, self._spool, to)
        # Another worker may have finished or superseded the other eye while the page was drawn.
        if fellow != done.fellow and result.files and (drawn := result.files.get("pdf")):
            page = self._parcel(
                "pdf", page_of(done.measured, fellow, done.header, report_ms=held.report_ms)
            )
            session.execute(update(Delivery).filter_by(path=drawn).values(**asdict(page)))
            result.files = result.files | {"pdf": page.path}
            self._spool.discard(drawn)

    def _parcel(self, kind: str, dataset: Dataset) -> Parcel:
        return Parcel(kind, dataset.SOPInstanceUID, self._spool.keep_result(dataset))

    def _history(self, scan_id: int) -> History[Stored]:
        with self._database.begin() as session:
            return history_of(session, scan_id, self._spool.root)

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
