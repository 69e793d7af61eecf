"""Check each part of the set-up, and say what to do about any that is wrong."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ai.errors import UserError
from dicom_io.network.listener import check_port
from dicom_io.network.sender import Peer, SendError, echo
from worker.db.migrate import upgrade
from worker.intake import addresses
from worker.jobs.broker import declare_queue
from worker.settings import Destination, Sender, Settings
from worker.spool import Spool


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def run_checks(settings: Settings) -> Iterator[Check]:
    os.umask(0o077)
    checks: list[tuple[str, Callable[[Settings], str]]] = [
        ("data folder", _data_folder),
        ("database", _database),
        ("broker", _broker),
        ("models", _models),
        ("listener", _listener),
        *((f"sender {each.ae_title}", partial(_sender, each)) for each in settings.senders),
        *((f"destination {to.name}", partial(_destination, to)) for to in settings.destinations),
    ]
    for name, check in checks:
        try:
            yield Check(name, True, check(settings))
        except (UserError, SendError, OSError) as error:
            yield Check(name, False, str(error))
    if not settings.destinations:
        yield Check("destinations", True, "None: add [[destinations]] to send results to a PACS.")


def _data_folder(settings: Settings) -> str:
    free_mb = Spool(settings.data_dir).free_mb()
    if not os.access(settings.data_dir, os.W_OK):
        raise UserError(f"This user cannot write to {settings.data_dir}.")
    if free_mb < settings.listener.min_free_mb:
        raise UserError(f"Only {free_mb} MB is free, so scans will be refused: make room.")
    return f"{settings.data_dir}, with {free_mb / 1024:.1f} GB free."


def _database(settings: Settings) -> str:
    upgrade(settings.database)
    return f"{settings.database.get_backend_name()}, at this release's schema."


def _broker(settings: Settings) -> str:
    declare_queue(settings)
    return "Redis answers." if settings.broker_url else "Embedded."


def _models(settings: Settings) -> str:
    from ai.analyzer import Analyzer

    models = Analyzer(settings.models.segmenter, settings.models.classifier).models
    return (
        f"Segmenter {models.segmenter_sha256[:12]} and classifier "
        f"{models.classifier_sha256[:12]}, running on {models.runtime}."
    )


def _listener(settings: Settings) -> str:
    own = settings.listener
    if Spool(settings.data_dir).has_listener():
        return "It is running."
    check_port(own.host, own.port)
    return f"Port {own.port} on {own.host} is free for `octopacs serve`."


def _sender(sender: Sender, settings: Settings) -> str:
    if not (found := addresses(sender.host)):
        raise UserError(
            f"The name {sender.host} does not resolve: correct it, or give the address."
        )
    return f"May connect from {', '.join(sorted(found))}."


def _destination(to: Destination, settings: Settings) -> str:
    peer = Peer(to.ae_title, to.host, to.port)
    echo(peer, settings.listener.ae_title)
    return f"{peer} answers C-ECHO."
