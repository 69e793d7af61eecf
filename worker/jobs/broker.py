"""The Celery application and its one task.

A message carries only a scan's ID, and is only a hint that the scan is queued. The database
decides, so a lost or repeated message does no harm.
"""

import gc
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import Thread
from typing import TYPE_CHECKING, Any

import billiard
from celery import Celery, current_app, shared_task, signals
from celery.exceptions import TimeLimitExceeded
from kombu.transport import sqlalchemy as embedded
from sqlalchemy import URL, text
from sqlalchemy.exc import SQLAlchemyError

from ai.core.errors import UserError
from worker.core.logs import describe_error, redact_uncaught_errors, set_up_logging
from worker.db.engine import Database, make_engine
from worker.queue.claims import fail_task
from worker.settings.model import Settings
from worker.settings.redis import redis_peer

if TYPE_CHECKING:
    from worker.jobs.runner import Runner

logger = logging.getLogger(__name__)

_QUEUE = "octopacs"
_TASK = "octopacs.analyze"
MAX_START_S = 300  # a pool process that takes longer to load the models is ended
embedded.Transport.polling_interval = 0.03  # as a transport option, it would go to create_engine


def make_app(settings: Settings) -> Celery:
    """Configure Celery for the broker in the settings, or else for the embedded one in SQLite."""
    app = Celery("octopacs", include=[__name__])
    app.conf.update(
        octopacs=settings,
        task_default_queue=_QUEUE,
        task_ignore_result=True,
        task_acks_late=True,  # with a prefetch of 1, no scan waits behind a busy worker
        worker_prefetch_multiplier=1,
        task_reject_on_worker_lost=False,  # the database counts attempts
        task_publish_retry=False,  # the dispatcher publishes again
        task_time_limit=settings.worker.time_limit_s,
        worker_pool_start_method="spawn",  # neither torch nor CUDA survives a fork
        worker_proc_alive_timeout=MAX_START_S,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    if redis := redis_peer(settings):
        app.conf.broker_url, app.conf.broker_transport_options = redis
    else:
        app.conf.broker_url = f"sqla+{_embedded_url(settings)}"
        app.conf.broker_transport_options = {"connect_args": {"timeout": 30}}
    return app


def declare_queue(settings: Settings) -> None:
    """Create the task queue, or raise UserError if the broker cannot be used. Call this before
    starting any role, or their processes race to create the embedded broker's tables.
    """
    app = make_app(settings)
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            connection.default_channel.queue_declare(_QUEUE, durable=True, auto_delete=False)
    except Exception as error:  # each transport raises its own error types
        raise UserError(
            f"The broker cannot be used ({type(error).__name__}): check that it is running, and "
            "broker_url in the settings."
        ) from None


def publish(app: Celery, scan_id: int) -> None:
    """Send the Celery message that asks a worker to analyse a scan."""
    app.send_task(_TASK, (scan_id,), ignore_result=True)


def purge_consumed(settings: Settings) -> None:
    """Delete the embedded broker's consumed messages, which its transport only hides."""
    if not settings.broker_url:
        engine = make_engine(_embedded_url(settings))
        with engine.begin() as connection:
            connection.execute(text("DELETE FROM kombu_message WHERE visible = 0"))
        engine.dispose()


def _embedded_url(settings: Settings) -> URL:
    return URL.create("sqlite", database=str(settings.data_dir / "broker.sqlite"))


@shared_task(name=_TASK, bind=True)  # type: ignore[untyped-decorator]
def analyze(task: Any, scan_id: int) -> None:
    """The Celery task: claim a queued scan and analyse it."""
    try:
        _runner(task.app).run(scan_id, task.request.id)
    except Exception:
        # Celery would log the error's text, which may hold patient data. The scan is not lost:
        # the dispatcher repeats the message, or the lease expires.
        logger.exception("Scan %d could not be claimed or released. It will be retried.", scan_id)


def report_lost_processes(settings: Settings, database: Database) -> None:
    """Release a scan's claim as soon as its pool process crashes or exceeds the time limit. Call
    this in the worker's main process, which outlives the pool's.
    """

    def on_failure(task_id: str, exception: Exception, **_: object) -> None:
        why = "The analysis crashed or was killed, as happens when memory runs out."
        if isinstance(exception, TimeLimitExceeded):
            why = f"The analysis ran past its time limit of {settings.worker.time_limit_s} s."
        with suppress(SQLAlchemyError), database.begin() as session:  # or the lease will expire
            for scan_id in fail_task(session, task_id, why):
                logger.warning("Scan %d: %s", scan_id, why)

    signals.task_failure.connect(on_failure, weak=False)


def when_warm(app: Celery, then: Callable[[], None]) -> None:
    """Call `then` in a thread once each pool process has warmed up. Call this in the worker's main
    process, before it starts the pool.
    """
    app.conf.warmed = warmed = billiard.get_context("spawn").Semaphore(0)

    def wait() -> None:
        for _ in range(app.conf.octopacs.worker.concurrency):
            warmed.acquire()
        then()

    Thread(target=wait, daemon=True).start()


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def _warm_up(**_: object) -> None:
    """Load the models in a new pool process, which takes no task until this returns. A process that
    cannot load them does not count as warm, so its worker has no heartbeat and raises an alarm.
    """
    set_up_logging()
    redact_uncaught_errors()
    try:
        (runner := _runner(current_app._get_current_object())).load_models()
    except Exception as error:  # each scan then meets the same error, and records it
        why, is_unexpected = describe_error(error), not isinstance(error, UserError)
        logger.error("The worker cannot load its models. %s", why, exc_info=is_unexpected)
        return
    try:
        runner.warm_up()
    except Exception:  # such as a full /tmp, which need not stop a real scan
        logger.exception("The worker could not analyse its synthetic test eye.")
    gc.collect()
    gc.freeze()  # or each full collection spends half a second on torch's objects
    gc.set_threshold(20_000)
    current_app.conf.warmed.release()


@cache
def _runner(app: Celery) -> "Runner":
    from worker.jobs.runner import Runner  # imported here, so that only pool processes load torch

    return Runner(app.conf.octopacs)
