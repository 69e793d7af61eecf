"""Commit to a sender's objects, once a PACS holds them: the sender may then delete its own."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.network.callers import SUCCESS
from dicom_io.network.commitment import (
    CLASS_CONFLICT,
    NO_SUCH_OBJECT,
    PROCESSING_FAILURE,
    Item,
    Report,
    Request,
    tell,
)
from dicom_io.network.errors import SendError
from worker.core.enums import UNDER_WAY, DeliveryState, StepState
from worker.core.logs import DeduplicatingLogger
from worker.db.engine import Database, now
from worker.db.tables import Commitment, Delivery, Scan
from worker.delivery.attempts import LONGEST_WAIT
from worker.settings.connections import dicom_peer
from worker.settings.model import Settings
from worker.settings.peers import Sender
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)

_SHORTEST_WAIT, _PATIENCE = timedelta(seconds=1), timedelta(days=14)


def take_request(session: Session, sender: Sender, request: Request) -> None:
    moment = now(session)
    session.add(
        Commitment(
            sender_ae_title=sender.ae_title,
            sender_host=sender.host,
            transaction_uid=request.transaction_uid,
            items=[list(each) for each in request.items],
            requested_at=moment,
            next_try_at=moment,
        )
    )


class Committer:
    def __init__(self, sender: Sender, settings: Settings, database: Database) -> None:
        self._sender, self._settings, self._database = sender, settings, database
        self._complaints = DeduplicatingLogger(logger)

    def report_next(self) -> bool:
        """Whether anything was due."""
        with self._database.begin() as session:
            if (asked := self._take_next(session)) is None:
                return False
            items = [Item(*each) for each in asked.items]
            verdicts = _verdicts(session, items, self._sender)
        if verdicts is None:
            return True
        report = Report(asked.transaction_uid, dict(zip(items, verdicts, strict=True)))
        try:
            tell(dicom_peer(self._settings, self._sender), self._settings.listener.ae_title, report)
        except SendError as error:
            self._complaints.say(str(error))
            with self._database.begin() as session:
                row = session.get_one(Commitment, asked.id)
                row.error = str(error)
                if now(session) - row.requested_at > _PATIENCE:
                    row.state = StepState.FAILED
            return True
        self._complaints.clear()
        with self._database.begin() as session:
            row = session.get_one(Commitment, asked.id)
            row.state, row.error = StepState.DONE, None
            row.reported_at, row.verdicts = now(session), verdicts
            uids = [
                item.instance_uid for item, status in report.verdicts.items() if status == SUCCESS
            ]
            held_scans = session.scalars(select(Scan.id).where(Scan.sop_instance_uid.in_(uids)))
            record_event(session, Action.COMMITMENT, held_scans, to=asked.sender_ae_title)
        held = verdicts.count(SUCCESS)
        logger.info("Committed to %d of %d objects of %s.", held, len(items), asked.sender_ae_title)
        return True

    def _take_next(self, session: Session) -> Commitment | None:
        moment, sender = now(session), self._sender
        namesakes = {e.host for e in self._settings.senders if e.ae_title == sender.ae_title}
        namesakes.remove(sender.host)
        asked = session.scalar(
            select(Commitment)
            .filter_by(sender_ae_title=sender.ae_title)
            .where(Commitment.sender_host.not_in(namesakes))  # its own may have been corrected
            .where(Commitment.state == StepState.PENDING, Commitment.next_try_at <= moment)
            .order_by(Commitment.next_try_at)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        if asked:
            waited = moment - asked.requested_at
            asked.next_try_at = moment + min(max(waited / 4, _SHORTEST_WAIT), LONGEST_WAIT)
        return asked


def _verdicts(session: Session, items: Sequence[Item], asker: Sender) -> list[int] | None:
    """None while a PACS may yet come to hold one of them."""
    delivered = Delivery.of_source(Scan.id, DeliveryState.DELIVERED)
    # An archive asks so that it can delete its copy, so that copy does not count.
    held = delivered if asker.is_archive else delivered | Scan.from_archive
    rows = session.execute(
        select(Scan.sop_instance_uid, Scan.sop_class_uid, Scan.conflicts_with)
        .add_columns(held, Delivery.of_source(Scan.id, *UNDER_WAY))
        .where(Scan.sop_instance_uid.in_(each.instance_uid for each in items))
        .order_by(Scan.id)
    )
    # Of two objects with one UID the later counts: no PACS holds it, and it may be the sender's.
    latest = {instance_uid: rest for instance_uid, *rest in rows}
    verdicts = []
    for item in items:
        if item.instance_uid not in latest:
            verdicts.append(NO_SUCH_OBJECT)
            continue
        class_uid, conflicts, is_held, is_on_its_way = latest[item.instance_uid]
        if class_uid != item.class_uid:
            verdicts.append(CLASS_CONFLICT)
        elif is_on_its_way and not is_held:
            return None
        else:
            verdicts.append(SUCCESS if is_held and not conflicts else PROCESSING_FAILURE)
    return verdicts
