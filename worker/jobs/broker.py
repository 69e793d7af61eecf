"""The Celery application. A message is only a hint, and carries only a scan's number."""

from functools import cache
from typing import TYPE_CHECKING, Any

from celery import Celery, shared_task
from kombu.transport import sqlalchemy as embedded
from sqlalchemy import URL, text

from ai.errors import UserError
from worker.db.engine import make_engine
from worker.logs import set_up_logging
from worker.settings import Settings

if TYPE_CHECKING:
    from worker.jobs.runner import Runner

_QUEUE = "octopacs"
_TASK = "octopacs.analyze"
embedded.Transport.polling_interval = 0.1  # as a transport option, it would go to create_engine


def make_app(settings: Settings) -> Celery:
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
        worker_proc_alive_timeout=60,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    if settings.broker_url:
        app.conf.broker_url = settings.broker_url.get_secret_value()
        app.conf.broker_transport_options = {
            "socket_timeout": 2,
            "socket_connect_timeout": 2,
            "max_retries": 0,
        }
    else:
        app.conf.broker_url = f"sqla+{_embedded_url(settings)}"
        app.conf.broker_transport_options = {"connect_args": {"timeout": 30}}
    return app


def declare_queue(settings: Settings) -> None:
    """Call this before starting any role: processes race to create the embedded broker's tables."""
    try:
        with make_app(settings).connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            connection.default_channel.queue_declare(_QUEUE, durable=True, auto_delete=False)
    except Exception as error:  # each transport has its own
        raise UserError(
            f"The broker cannot be used ({type(error).__name__}): check that it is running, and "
            "broker_url in the settings."
        ) from None


def publish(app: Celery, scan_id: int) -> None:
    app.send_task(_TASK, (scan_id,), ignore_result=True)


def forget_consumed(settings: Settings) -> None:
    """The embedded transport only hides the messages that it has delivered."""
    if not settings.broker_url:
        engine = make_engine(_embedded_url(settings))
        with engine.begin() as connection:
            connection.execute(text("DELETE FROM kombu_message WHERE visible = 0"))
        engine.dispose()


def _embedded_url(settings: Settings) -> URL:
    return URL.create("sqlite", database=str(settings.data_dir / "broker.sqlite"))


@shared_task(name=_TASK, bind=True)  # type: ignore[untyped-decorator]
def analyze(task: Any, scan_id: int) -> None:
    _runner(task.app).run(scan_id)


@cache
def _runner(app: Celery) -> "Runner":
    """Built on first use: Celery kills a replacement process that is slow to start."""
    from worker.jobs.runner import Runner

    set_up_logging()
    return Runner(app.conf.octopacs)
