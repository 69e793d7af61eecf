"""Health and metrics. They hold no patient data, and need no login."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from sqlalchemy.exc import SQLAlchemyError

from dicom_io.core.product import VERSION
from worker.console.site import Here
from worker.core.enums import ESSENTIAL
from worker.health import heartbeats
from worker.health.alarms import NAMES
from worker.health.overview import Overview

router = APIRouter(tags=["monitoring"])


@router.get("/healthz", name="is_alive")
async def is_alive() -> dict[str, bool]:
    """The console's own process answers."""
    return {"alive": True}


@router.get("/readyz", name="is_ready", responses={503: {"description": "One of them is false."}})
def is_ready(site: Here) -> Response:
    """The database answers, and each role that a scan needs has a heartbeat."""
    try:
        with site.database.begin() as session:
            alive = heartbeats.alive(session)
        checks = {"database": True} | {role.value: bool(alive[role]) for role in ESSENTIAL}
    except SQLAlchemyError:
        checks = {"database": False}
    return JSONResponse(checks, 200 if all(checks.values()) else 503)


@router.get("/metrics", name="metrics", response_class=Response)
def metrics(site: Here) -> Response:
    """For Prometheus."""
    try:
        overview = site.overviews.latest()
    except SQLAlchemyError:
        overview = None
    return Response(generate_latest(_Collected(overview)), media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True)
class _Collected:
    overview: Overview | None

    def collect(self) -> Iterator[Metric]:
        yield _gauges("build_info", "The release.", "version", {VERSION: 1})
        is_up = self.overview is not None
        yield GaugeMetricFamily("octopacs_database_up", "Whether the database answers.", is_up)
        if self.overview:
            yield from _present(self.overview)
            yield from _totals(self.overview)


def _present(it: Overview) -> Iterator[Metric]:
    raised, lanes, places = {each.name for each in it.alarms}, it.queue, it.destinations
    yield _gauges("alarm", "As in `octopacs status`.", "name", {e: e in raised for e in NAMES})
    yield _gauges("role_processes", "Those with a heartbeat.", "role", it.roles)
    yield _gauges(
        "queue_scans", "Waiting for a worker.", "priority", {e.priority: e.waiting for e in lanes}
    )
    oldest = {each.priority: each.oldest_s or 0 for each in lanes}
    yield _gauges("queue_oldest_seconds", "The longest wait.", "priority", oldest)
    for name, what, values in (
        ("pending_objects", "On their way.", {e.name: e.pending for e in places}),
        ("failed_objects", "Given up on.", {e.name: e.failed for e in places}),
        ("oldest_seconds", "The longest wait.", {e.name: e.oldest_s or 0 for e in places}),
    ):
        yield _gauges(f"delivery_{name}", what, "destination", values)
    yield GaugeMetricFamily("octopacs_disk_free_bytes", "In data_dir.", it.free_mb << 20)
    yield CounterMetricFamily("octopacs_trail_events", "The trail's length.", it.trail_events)


def _totals(it: Overview) -> Iterator[Metric]:
    totals = it.totals
    standings = asdict(totals.ledger)
    yield CounterMetricFamily("octopacs_received", "Objects accepted.", standings.pop("received"))
    yield CounterMetricFamily("octopacs_refused", "Callers and objects refused.", totals.refused)
    yield _gauges("scans", "Where the accepted objects stand.", "standing", standings)
    whole = totals.turnaround[0]
    taken = {"median": whole.median_s, "p95": whole.p95_s}
    known = {name: seconds for name, seconds in taken.items() if seconds is not None}
    yield _gauges("turnaround_seconds", "Arrival to PACS, in the last week.", "statistic", known)
    latest = {each.sender: each for each in sorted(totals.senders, key=lambda each: each.last_at)}
    heard = {name: each.last_at.timestamp() for name, each in latest.items()}
    yield _gauges("sender_last_timestamp_seconds", "Its last object.", "sender", heard)
    quiet = {name: each.quiet for name, each in latest.items()}
    yield _gauges("sender_quiet", "Silent for longer than usual.", "sender", quiet)
    month = f"{totals.counted_at:%Y-%m}"
    drifting = sum(bool(each.drift) for each in totals.drift if each.month == month)
    yield GaugeMetricFamily("octopacs_drifting_devices", "By this month's rates.", drifting)


def _gauges(name: str, what: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"octopacs_{name}", what, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
