"""The service's roles. Each runs in a process of its own until it gets SIGTERM or SIGINT.

Each imports its own code, so that no process loads another role's libraries.
"""

import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from ai.core.errors import UserError
from worker.core.enums import Role
from worker.db.engine import ANSWER_S, QUICK_ANSWER_S, Database, connect
from worker.health import heartbeats
from worker.service.loops import PollingLoops, stop_on_signal
from worker.settings.model import Settings
from worker.storage.spool import Spool

logger = logging.getLogger(__name__)


def run_role(role: Role, settings: Settings) -> None:
    """Run one role in this process, with a heartbeat in the database, until it is stopped."""
    run = {
        Role.LISTENER: _run_listener,
        Role.DISPATCHER: _run_dispatcher,
        Role.WORKER: _run_worker,
        Role.DELIVERY: _run_delivery,
        Role.CONSOLE: _run_console,
    }
    database, loops = connect(settings.database, ANSWER_S), PollingLoops(stop_on_signal())
    if role != Role.WORKER:  # whose heartbeat starts once it has loaded its models
        _start_heartbeat(role, database, loops)
    try:
        run[role](settings, database, loops)
    finally:
        has_ended = loops.finish()
        with suppress(SQLAlchemyError):
            heartbeats.deregister(database)
    if not has_ended:  # pynetdicom's thread would block the exit for as long as its peer hangs
        os._exit(0)


def _start_heartbeat(role: Role, database: Database, loops: PollingLoops) -> None:
    loops.repeat("The heartbeat", partial(heartbeats.beat, database, role), heartbeats.INTERVAL_S)


def _run_listener(settings: Settings, database: Database, loops: PollingLoops) -> None:
    """Receive DICOM objects. Only this process may add or remove scan files, so back-fill,
    retention and the file sweep run here too.
    """
    from worker.backfill.fetching import BackfillFetcher
    from worker.backfill.recalling import Recaller
    from worker.backfill.retrieving import Retriever
    from worker.receiving.reception import Reception
    from worker.storage.reconciliation import sweep_files
    from worker.storage.retention import Retention

    spool, config, ports = Spool(settings.data_dir), settings.listener, settings.ports()
    spool.become_listener()
    reception = Reception(settings, connect(settings.database, QUICK_ANSWER_S), spool)
    ae = reception.listener.start(config.host, ports)
    for port, tls in ports.items():
        how = " with TLS" if tls else ""
        logger.info("Listening as %s on %s port %d%s.", config.ae_title, config.host, port, how)
    lease_s = settings.worker.lease_s
    loops.repeat("Recording refusals", reception.refusals.record_when_due, 1)
    loops.repeat("Sweeping files", partial(sweep_files, database, spool), lease_s / 6)
    loops.repeat("Retention", Retention(settings, database, spool).delete_next, lease_s)
    retriever = Retriever(settings, reception.admission, reception.listener.storing)
    loops.repeat("Recalling studies", Recaller(database, retriever).work, 1)
    for pacs in settings.dicom_destinations:
        loops.repeat(
            f"Back-fill from {pacs.name}", BackfillFetcher(pacs, database, retriever).work, 1
        )
    loops.wait()
    ae.shutdown()
    with suppress(SQLAlchemyError):
        reception.refusals.record()


def _run_dispatcher(settings: Settings, database: Database, loops: PollingLoops) -> None:
    """Publish queued scans to Celery, and requeue those whose lease has expired."""
    from worker.jobs import broker
    from worker.jobs.clock import Rescheduler
    from worker.jobs.dispatcher import dispatch
    from worker.jobs.sweeper import LeaseSweeper

    publish, lease = partial(broker.publish, broker.make_app(settings)), settings.worker.lease
    arrivals = Spool(settings.data_dir).last_change
    loops.repeat("Dispatch", partial(dispatch, database, publish, lease), watch=arrivals)
    loops.repeat("Sweeping leases", LeaseSweeper(database, lease).sweep, 1)
    loops.repeat("Watching the clock", Rescheduler(database, lease).check, 3)
    loops.repeat("Tidying the broker", partial(broker.purge_consumed, settings), 600)
    loops.wait()


def _run_worker(settings: Settings, database: Database, loops: PollingLoops) -> None:
    """Run the Celery worker, which analyses scans."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # until Celery has its own handler
    from worker.jobs import broker
    from worker.jobs.watchdog import Watchdog

    broker.report_lost_processes(settings, database)
    watchdog = Watchdog(database, partial(os.kill, os.getpid(), signal.SIGTERM))
    loops.repeat("The watchdog", watchdog.look, 10)

    def on_ready() -> None:
        watchdog.set_ready()
        _start_heartbeat(Role.WORKER, database, loops)
        logger.info("Ready: the worker has loaded its models.")

    broker.when_warm(app := broker.make_app(settings), on_ready)
    app.Worker(
        pool_cls="prefork",
        concurrency=settings.worker.concurrency,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
        quiet=True,
    ).start()
    if watchdog.has_restarted:
        raise UserError("The worker took none of the waiting scans, so it exits to be restarted.")


def _run_delivery(settings: Settings, database: Database, loops: PollingLoops) -> None:
    """Send files and storage commitment messages. Each peer has its own threads, so that one that
    is down delays no other.
    """
    from worker.delivery.commitment_scp import CommitmentReporter
    from worker.delivery.commitment_scu import CommitmentRequester
    from worker.delivery.sending import DeliverySender

    new_files = Spool(settings.data_dir).last_change
    for to in settings.destinations:
        send = DeliverySender(to, settings, database).send_next
        loops.repeat(f"Delivery to {to.name}", send, watch=new_files)
        confirmer = CommitmentRequester(to, settings, database)
        loops.repeat(f"Commitment by {to.name}", confirmer.request_next, 1 if to.commits else 600)
    for sender in settings.senders:
        if sender.port:
            committer = CommitmentReporter(sender, settings, database)
            loops.repeat(f"Commitment to {sender.ae_title}", committer.report_next, 1)
    loops.wait()


def _run_console(settings: Settings, database: Database, loops: PollingLoops) -> None:
    from worker.console.serving import serve_console

    with serve_console(settings, database):
        gc.freeze()  # or each full collection of the libraries' objects stalls a page for 0.1 s
        logger.info("The console is at %s", settings.console.url)
        loops.wait()
