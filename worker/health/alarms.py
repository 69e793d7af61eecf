"""Alarms: conditions that need an operator now. docs/operations.md gives the remedy for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from worker.audit.ledger_counts import LATE, Ledger
from worker.core.enums import (
    CORE_ROLES,
    IN_FLIGHT,
    UNDELIVERED,
    ObjectKind,
    Priority,
    ScanState,
    StepState,
)
from worker.db.engine import now
from worker.db.not_accepted import is_in_or_missed
from worker.db.tables import BackfillStep, Commitment, Damage, Delivery, Refusal, Result, Scan
from worker.delivery.outbox import is_refused_but_wanted
from worker.health import heartbeats
from worker.health.certificates import check_certificates
from worker.patients.lookup import in_doubt
from worker.patients.recalls import select_unreplaced
from worker.settings.model import Settings
from worker.settings.peers import Destination, listed_as, objects_setting
from worker.settings.redis import redis_peer
from worker.storage.spool import Spool

ALARM_NAMES = (
    "ledger", "role", "queue", "failed", "delivery", "refusals", "commitment", "backfill", "disk",
    "certificate", "identity", "damaged", "broker", "review", "not_accepted",
)  # fmt: skip
_MAX_LISTED = 10
_RECENT = timedelta(hours=1)


@dataclass(frozen=True)
class Alarm:
    name: str
    text: str


def find_alarms(session: Session, settings: Settings, ledger: Ledger) -> Iterator[Alarm]:
    """Yield every active alarm but the broker's, for `status`, the console and the metrics."""
    if not ledger.balances:
        yield Alarm("ledger", "The scan counts do not add up: make a backup, and report it.")
    alive = heartbeats.count_alive(session)
    yield from (Alarm("role", f"No {role} is running.") for role in CORE_ROLES if not alive[role])
    yield from _scan_alarms(session)
    hours = settings.review.max_wait_hours
    overdue = Result.awaits_signature(), Result.created_at < now(session) - timedelta(hours=hours)
    if count := session.scalar(select(func.count()).where(*overdue)):
        yield Alarm("review", f"Results that have waited over {hours:g} h to be signed: {count}.")
    yield from _delivery_alarms(session, settings)
    yield from _sender_alarms(session, settings)
    if failed := session.scalar(select(func.count()).where(BackfillStep.state == StepState.FAILED)):
        yield Alarm("backfill", f"Failed steps: {failed}. See `octopacs backfill status`.")
    if (free_mb := Spool(settings.data_dir).free_mb()) < settings.listener.low_mb:
        floor = settings.listener.min_free_mb
        yield Alarm("disk", f"Only {free_mb} MB is free. Below {floor} MB, scans are refused.")
    try:
        check_certificates(settings)
    except UserError as error:
        yield Alarm("certificate", str(error))


def broker_alarms(settings: Settings) -> list[Alarm]:
    """Return an alarm if Redis does not answer. That takes a call, so hold no transaction open."""
    if settings.broker_url:
        from kombu.connection import Connection  # imported late: it is slow to load

        try:
            url, options = redis_peer(settings) or ("", {})
            with Connection(url, transport_options=options) as redis:  # type: ignore[no-untyped-call]
                redis.ensure_connection(max_retries=0)
        except Exception:  # kombu passes on several libraries' errors
            return [Alarm("broker", "Redis does not answer, so no scan is analysed.")]
    return []


def _scan_alarms(session: Session) -> Iterator[Alarm]:
    late = select(func.count()).where(
        Scan.state == ScanState.QUEUED,
        Scan.priority <= Priority.ROUTINE,
        Scan.waiting_since() < now(session) - LATE,
    )
    if count := session.scalar(late):
        yield Alarm("queue", f"Scans that have waited over half an hour for a worker: {count}.")
    if count := session.scalar(select(func.count()).where(Scan.state == ScanState.FAILED)):
        yield Alarm("failed", f"Failed scans: {count}. See `octopacs audit scans --state failed`.")
    if lacking := session.scalars(select_unreplaced().limit(_MAX_LISTED)).all():
        yield Alarm(
            "failed",
            f"Scans whose reports were rejected, and which no PACS has returned for new ones: "
            f"{', '.join(map(str, lacking))}. Send each again, and run `octopacs reprocess`.",
        )
    is_in_use = select(Scan.id).where(Scan.id == Damage.scan_id, Scan.state != ScanState.WITHDRAWN)
    if damaged := session.scalars(
        select(Damage.scan_id).where(is_in_use.exists()).distinct()
    ).all():
        listed = ", ".join(map(str, sorted(damaged)[:_MAX_LISTED]))
        yield Alarm(
            "damaged",
            f"Scans with a damaged file: {len(damaged)} ({listed}). "
            "Check the disk, and run `octopacs verify`.",
        )
    if count := session.scalar(select(func.count()).where(in_doubt())):
        yield Alarm(
            "identity",
            f"Scans whose patient or eye is in doubt: {count}. "
            "See `octopacs audit patients --in-doubt`.",
        )


def _delivery_alarms(session: Session, settings: Settings) -> Iterator[Alarm]:
    """Yield at most one alarm for each destination."""
    is_stuck = Delivery.state.not_in(IN_FLIGHT) | (
        Delivery.error.is_not(None) & (Delivery.queued_at < now(session) - LATE)
    )
    counts = func.count(), func.count().filter(is_stuck)
    query = select(Delivery.destination, *counts, func.max(Delivery.error))
    query = query.where(is_in_or_missed(*UNDELIVERED))
    without_alarm = {each.name: each for each in settings.destinations}
    for name, count, stuck, error in session.execute(query.group_by(Delivery.destination)):
        if name not in without_alarm:
            yield Alarm("delivery", f"Deliveries to {name!r}, which the settings lack: {count}.")
        elif stuck:
            del without_alarm[name]
            yield Alarm("delivery", f"Stuck deliveries to {name}: {stuck}. {error}")
    for to in without_alarm.values():
        yield from _not_accepted_alarm(session, to)


def _not_accepted_alarm(session: Session, to: Destination) -> Iterator[Alarm]:
    """Yield an alarm if a destination's settings list objects that it has not accepted."""
    query = select(Delivery.kind, func.count(), func.max(Delivery.error))
    query = query.where(is_refused_but_wanted(to)).group_by(Delivery.kind).order_by(Delivery.kind)
    if not (refused := session.execute(query).all()):
        return
    counts = ", ".join(f"{count} {kind}" for kind, count, _ in refused)
    sentences = [f"Objects that {to.name} did not accept: {counts}."]
    if results := {kind for kind, *_ in refused} - {ObjectKind.SOURCE}:
        fitting = objects_setting(to, set(map(listed_as, results)))
        sentences.append(f"Set {fitting}, or enable their classes there and run `octopacs retry`.")
    sentences += [f"Source: {error}" for kind, _, error in refused if kind == ObjectKind.SOURCE]
    yield Alarm("not_accepted", " ".join(sentences))


def _sender_alarms(session: Session, settings: Settings) -> Iterator[Alarm]:
    """Yield alarms for recent refusals, and for commitment reports that cannot be sent."""
    moment = now(session)
    recent = Refusal.first_at > moment - 2 * _RECENT, Refusal.last_at > moment - _RECENT
    if count := session.scalar(select(func.sum(Refusal.count)).where(*recent)):
        yield Alarm("refusals", f"Recent refusals: {count}. See `octopacs audit refusals`.")
    known = [each.ae_title for each in settings.senders if each.port]
    unsent = select(Commitment.sender_ae_title, func.max(Commitment.error)).where(
        Commitment.state == StepState.PENDING,
        Commitment.error.is_not(None),
        Commitment.sender_ae_title.in_(known),
        Commitment.requested_at < moment - LATE,
    )
    for sender, error in session.execute(unsent.group_by(Commitment.sender_ae_title)):
        yield Alarm("commitment", f"{sender} is waiting for a storage commitment report. {error}")
