"""Check the set-up, then run one role or all of them."""

import logging
import os
from collections.abc import Sequence

from ai.core.errors import UserError
from ai.models.cards import Card, ClassifierCard, SegmenterCard
from dicom_io.network.tcp_acceptor import check_port
from worker.core.enums import CORE_ROLES, Role
from worker.db.migrate import upgrade
from worker.jobs.broker import declare_queue
from worker.service.loops import stop_on_signal
from worker.service.roles import run_role
from worker.service.supervisor import Supervisor
from worker.settings.model import Settings
from worker.storage.spool import LISTENER_RUNNING, Spool

logger = logging.getLogger(__name__)


def prepare(settings: Settings, roles: Sequence[Role]) -> None:
    """Check what these roles need (ports, certificates, models, broker), and migrate the database.
    This runs before they start, so that a fault is one clear error and not a crashing process.
    """
    os.umask(0o077)
    spool = Spool(settings.data_dir)
    if Role.LISTENER in roles:
        if spool.has_listener():  # first, since that listener holds the ports too
            raise UserError(LISTENER_RUNNING)
        for port in settings.ports():
            check_port(settings.listener.host, port)
    upgrade(settings.database)
    if Role.DELIVERY in roles:
        settings.tls.credentials().as_client()
    if Role.CONSOLE in roles:  # its port is not checked: a busy one must not stop scans
        settings.console.check()
    if Role.WORKER in roles:
        SegmenterCard.read(settings.models.segmenter)
        ClassifierCard.read(settings.models.classifier)
        if settings.models.reference:
            Card.read(settings.models.reference)  # not ReferenceCard, whose module loads torch
    if Role.WORKER in roles or Role.DISPATCHER in roles:
        declare_queue(settings)


def serve(settings: Settings, role: Role | None) -> None:
    """Run one role in this process, or without `role`, supervise them all until stopped."""
    if role == Role.CONSOLE and not settings.console.enabled:
        raise UserError("The console is turned off: set `enabled = true` under [console].")
    roles = [role] if role else list(Role) if settings.console.enabled else list(CORE_ROLES)
    prepare(settings, roles)
    if not settings.destinations:
        logger.warning("The settings name no destination, so results will reach no PACS.")
    if os.geteuid() == 0:
        logger.warning("The service is running as root. Give it a user of its own.")
    if role:
        run_role(role, settings)
        return
    stop = stop_on_signal()
    with Supervisor(settings, roles) as supervisor:
        while not stop.wait(1):
            supervisor.restart_dead()
