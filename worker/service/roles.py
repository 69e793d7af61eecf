"""The four roles. Each runs in a process of its own until it gets SIGTERM or SIGINT."""

import logging
import signal
from collections.abc import Callable
from functools import partial
from threading import Event, Thread

from dicom_io.network.listener import Listener
from worker.db.engine import connect
from worker.delivery.courier import Courier
from worker.intake import Intake
from worker.jobs import broker
from worker.jobs.dispatcher import dispatch
from worker.service.names import Role
from worker.settings import Settings
from worker.spool import Spool

logger = logging.getLogger(__name__)

_POLL_S = 0.25
_AFTER_ERROR_S = 3


def run_role(role: Role, settings: Settings) -> None:
    run = {
        Role.LISTENER: _listener,
        Role.DISPATCHER: _dispatcher,
        Role.WORKER: _worker,
        Role.DELIVERY: _delivery,
    }
    run[role](settings)


def stop_on_signal() -> Event:
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread: the handler may interrupt this very thread inside stop.wait().
        signal.signal(number, lambda *_: Thread(target=stop.set).start())
    return stop


def _listener(settings: Settings) -> None:
    stop, spool, own = stop_on_signal(), Spool(settings.data_dir), settings.listener
    intake = Intake(settings, connect(settings.database), spool)
    spool.become_listener()
    ae = Listener(own.ae_title, spool.incoming, intake.keep, intake.admit).start(own.host, own.port)
    logger.info("Listening as %s on %s port %d.", own.ae_title, own.host, own.port)
    stop.wait()
    ae.shutdown()


def _dispatcher(settings: Settings) -> None:
    stop, database = stop_on_signal(), connect(settings.database)
    publish = partial(broker.publish, broker.make_app(settings))
    tidy = partial(broker.forget_consumed, settings)
    Thread(target=_repeat, args=("Tidying the broker", tidy, stop, 600), daemon=True).start()
    _repeat("Dispatch", partial(dispatch, database, publish), stop)


def _worker(settings: Settings) -> None:
    broker.make_app(settings).Worker(
        pool_cls="prefork",
        concurrency=settings.worker.concurrency,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
        quiet=True,
    ).start()


def _delivery(settings: Settings) -> None:
    """A thread for each destination, so that one dead PACS delays no other."""
    stop, database = stop_on_signal(), connect(settings.database)
    threads = []
    for to in settings.destinations:
        courier = Courier(to, settings.listener.ae_title, database, settings.data_dir)
        threads.append(
            Thread(target=_repeat, args=(f"Delivery to {to.name}", courier.send_next, stop))
        )
        threads[-1].start()
    stop.wait()
    for thread in threads:
        thread.join()


def _repeat(
    name: str, step: Callable[[], bool | None], stop: Event, idle_s: float = _POLL_S
) -> None:
    """Run `step` again at once while it finds work. Outlive a database or broker that is down."""
    failing = False
    while not stop.is_set():
        try:
            busy = step()
        except Exception as error:
            if not failing:
                kind = f"{type(error).__module__}.{type(error).__name__}"
                logger.warning("%s is held up by %s: run `octopacs doctor`.", name, kind)
            failing = True
            stop.wait(_AFTER_ERROR_S)
            continue
        if failing:
            logger.info("%s goes on.", name)
        failing = False
        if not busy:
            stop.wait(idle_s)
