"""Storage Commitment SCP: answer a sender's requests for commitment.

An object is committed only once a PACS holds it, because the sender may then delete its copy.
"""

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
    report_commitment,
)
from dicom_io.network.errors import SendError
from worker.core.enums import IN_FLIGHT, DeliveryState, StepState
from worker.core.logs import DeduplicatingLogger
from worker.db.engine import Database, now
from worker.db.tables import Commitment, Delivery, Scan
from worker.delivery.attempts import MAX_BACKOFF
from worker.settings.connections import dicom_peer
from worker.settings.model import Settings
from worker.settings.peers import Sender
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)

_MIN_WAIT, _GIVE_UP_AFTER = timedelta(seconds=1), timedelta(days=14)


def record_request(session: Session, sender: Sender, request: Request) -> None:
    """Save a sender's commitment request (N-ACTION), for a `CommitmentReporter` to answer."""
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


class CommitmentReporter:
    """Sends one sender its commitment reports (N-EVENT-REPORT), and retries those that fail."""

    def __init__(self, sender: Sender, settings: Settings, database: Database) -> None:
        self._sender, self._settings, self._database = sender, settings, database
        self._warnings = DeduplicatingLogger(logger)

    def report_next(self) -> bool:
        """Report on the next due request, unless one of its objects is still on its way to a PACS.
        Return whether a request was due.
        """
        with self._database.begin() as session:
            if (request := self._claim_next(session)) is None:
                return False
            items = [Item(*each) for each in request.items]
            verdicts = _statuses(session, items, self._sender)
        if verdicts is None:
            return True
        report = Report(request.transaction_uid, dict(zip(items, verdicts, strict=True)))
        try:
            report_commitment(
                dicom_peer(self._settings, self._sender), self._settings.listener.ae_title, report
            )
        except SendError as error:
            self._warnings.warn_once(str(error))
            with self._database.begin() as session:
                row = session.get_one(Commitment, request.id)
                row.error = str(error)
                if now(session) - row.requested_at > _GIVE_UP_AFTER:
                    row.state = StepState.FAILED
            return True
        self._warnings.clear()
        with self._database.begin() as session:
            row = session.get_one(Commitment, request.id)
            row.state, row.error = StepState.DONE, None
            row.reported_at, row.verdicts = now(session), verdicts
            uids = [e.instance_uid for e, status in report.verdicts.items() if status == SUCCESS]
            scan_ids = session.scalars(select(Scan.id).where(Scan.sop_instance_uid.in_(uids)))
            record_event(session, Action.COMMITMENT, scan_ids, to=request.sender_ae_title)
        count, title = verdicts.count(SUCCESS), request.sender_ae_title
        logger.info("Storage commitment for %s: %d of %d objects.", title, count, len(items))
        return True

    def _claim_next(self, session: Session) -> Commitment | None:
        """Lock the sender's next due request, and schedule its retry. Waits grow with its age."""
        moment, sender = now(session), self._sender
        other_hosts = {e.host for e in self._settings.senders if e.ae_title == sender.ae_title}
        other_hosts.remove(sender.host)
        request = session.scalar(
            select(Commitment)
            .filter_by(sender_ae_title=sender.ae_title)
            # Not a match on this sender's host, which may have been corrected since the request.
            .where(Commitment.sender_host.not_in(other_hosts))
            .where(Commitment.state == StepState.PENDING, Commitment.next_try_at <= moment)
            .order_by(Commitment.next_try_at)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        if request:
            waited = moment - request.requested_at
            request.next_try_at = moment + min(max(waited / 4, _MIN_WAIT), MAX_BACKOFF)
        return request


def _statuses(session: Session, items: Sequence[Item], sender: Sender) -> list[int] | None:
    """Return each item's commitment status, or None while one is still on its way to a PACS."""
    delivered = Delivery.of_source(Scan.id, DeliveryState.DELIVERED)
    # The archive that a scan came from counts as a PACS, unless an archive is asking: it asks
    # in order to delete its own copy.
    in_pacs = delivered if sender.is_archive else delivered | Scan.from_archive
    rows = session.execute(
        select(Scan.sop_instance_uid, Scan.sop_class_uid, Scan.conflicts_with)
        .add_columns(in_pacs, Delivery.of_source(Scan.id, *IN_FLIGHT))
        .where(Scan.sop_instance_uid.in_(each.instance_uid for each in items))
        .order_by(Scan.replaced_by.is_(None), Scan.id)
    )
    # Of two objects with one UID, judge the later: no PACS holds it, and the sender may mean it.
    latest = {instance_uid: rest for instance_uid, *rest in rows}
    verdicts = []
    for item in items:
        if item.instance_uid not in latest:
            verdicts.append(NO_SUCH_OBJECT)
            continue
        class_uid, conflicts, is_in_pacs, is_under_way = latest[item.instance_uid]
        if class_uid != item.class_uid:
            verdicts.append(CLASS_CONFLICT)
        elif is_under_way and not is_in_pacs:
            return None
        else:
            verdicts.append(SUCCESS if is_in_pacs and not conflicts else PROCESSING_FAILURE)
    return verdicts
