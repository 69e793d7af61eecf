"""Health checks and Prometheus metrics. They hold no patient data and need no login."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from sqlalchemy.exc import SQLAlchemyError

from dicom_io.core.product import VERSION
from worker.console.state import StateDep
from worker.core.enums import CORE_ROLES
from worker.health import heartbeats
from worker.health.alarms import ALARM_NAMES, broker_alarms
from worker.health.overview import Overview, Totals

router = APIRouter(tags=["monitoring"])


@router.get("/healthz", name="is_alive")
async def is_alive() -> dict[str, bool]:
    """Liveness check: answers 200 while the console's process runs."""
    return {"alive": True}


@router.get("/readyz", name="is_ready", responses={503: {"description": "A check failed."}})
def is_ready(site: StateDep) -> Response:
    """Readiness check: 200 if the database and any Redis answer, and each essential role runs."""
    try:
        with site.impatient_database.begin() as session:
            alive = heartbeats.count_alive(session)
        checks = {"database": True} | {role.value: bool(alive[role]) for role in CORE_ROLES}
        checks["broker"] = not broker_alarms(site.settings)
    except SQLAlchemyError:
        checks = {"database": False}
    return JSONResponse(checks, 200 if all(checks.values()) else 503)


@router.get("/metrics", name="metrics", response_class=Response)
def metrics(site: StateDep) -> Response:
    """Get the service's metrics in the Prometheus text format."""
    try:
        with site.impatient_database.begin() as session:
            session.connection()
        overview = site.overviews.latest()
    except SQLAlchemyError:
        overview = None
    return Response(generate_latest(_Collector(overview)), media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True)
class _Collector:
    """A Prometheus collector for one overview, which is None if the database is down."""

    overview: Overview | None

    def collect(self) -> Iterator[Metric]:
        yield _gauges("build_info", "The octopacs version.", "version", {VERSION: 1})
        is_up = self.overview is not None
        yield GaugeMetricFamily("octopacs_database_up", "1 if the database answers.", is_up)
        if self.overview:
            yield from _current_metrics(self.overview)
            yield from _total_metrics(self.overview.totals)


def _current_metrics(now: Overview) -> Iterator[Metric]:
    active = {name: any(each.name == name for each in now.alarms) for name in ALARM_NAMES}
    yield _gauges("alarm", "1 if the alarm is raised, as in `octopacs status`.", "name", active)
    yield _gauges("role_processes", "Processes with a recent heartbeat.", "role", now.roles)
    waiting = {each.priority: each.waiting for each in now.queue}
    yield _gauges("queue_scans", "Scans waiting for a worker.", "priority", waiting)
    oldest = {each.priority: each.oldest_s or 0 for each in now.queue}
    yield _gauges("queue_oldest_seconds", "Longest wait of a queued scan.", "priority", oldest)
    peers = now.destinations
    for name, text, values in (
        ("pending_objects", "Objects awaiting delivery.", {e.name: e.pending for e in peers}),
        ("failed_objects", "Objects whose delivery failed.", {e.name: e.failed for e in peers}),
        ("oldest_seconds", "Longest wait for delivery.", {e.name: e.oldest_s or 0 for e in peers}),
    ):
        yield _gauges(f"delivery_{name}", text, "destination", values)
    yield GaugeMetricFamily("octopacs_disk_free_bytes", "Space in data_dir.", now.free_mb << 20)
    yield CounterMetricFamily("octopacs_trail_events", "Audit trail events.", now.trail_events)


def _total_metrics(totals: Totals) -> Iterator[Metric]:
    counts = asdict(totals.ledger)
    yield CounterMetricFamily("octopacs_received", "Objects accepted.", counts.pop("received"))
    yield CounterMetricFamily("octopacs_refused", "Callers and objects refused.", totals.refused)
    yield _gauges("scans", "Accepted objects, by status.", "standing", counts)
    if totals.counted_at is None:
        return
    seconds = {"median": totals.turnaround[0].median_s, "p95": totals.turnaround[0].p95_s}
    known = {name: value for name, value in seconds.items() if value is not None}
    yield _gauges("turnaround_seconds", "Time from arrival to PACS, past week.", "statistic", known)
    latest = {each.sender: each for each in sorted(totals.senders, key=lambda each: each.last_at)}
    times = {name: each.last_at.timestamp() for name, each in latest.items()}
    yield _gauges("sender_last_timestamp_seconds", "When the sender last sent.", "sender", times)
    quiet = {name: each.quiet for name, each in latest.items()}
    yield _gauges("sender_quiet", "1 if the sender is silent longer than usual.", "sender", quiet)
    month = f"{totals.counted_at:%Y-%m}"
    drifting = sum(bool(each.drift) for each in totals.drift if each.month == month)
    yield GaugeMetricFamily("octopacs_drifting_devices", "Devices with drift this month.", drifting)


def _gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"octopacs_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
