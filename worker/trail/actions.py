"""The actions that the audit trail records, and the actors who perform them."""

import os
import pwd
import socket
from dataclasses import dataclass, field
from enum import StrEnum


class Action(StrEnum):
    """What an event of the audit trail records."""

    RECEIPT = "receipt"
    REFUSAL = "refusal"
    ATTEMPT = "attempt"
    ATTEMPT_FAILED = "attempt_failed"
    RESULT = "result"
    DELIVERY = "delivery"
    COMMITMENT = "commitment"
    RETRY = "retry"
    RESEND = "resend"
    REPROCESS = "reprocess"
    CANCEL = "cancel"
    WITHDRAWAL = "withdrawal"
    DAMAGE = "damage"
    DELETION = "deletion"
    ERASURE = "erasure"
    NEURITIS = "neuritis"
    CORRECTION = "correction"
    REVIEW = "review"
    REFILING = "refiling"
    REMEASUREMENT = "remeasurement"
    RECALL = "recall"
    BACKFILL = "backfill"
    RERUN = "rerun"
    LOGIN = "login"
    LOGIN_FAILED = "login_failed"
    DENIAL = "denial"
    LOGOUT = "logout"
    TOKEN = "token"
    VIEW = "view"
    EXPORT = "export"
    BACKUP = "backup"
    RESTORE = "restore"


class Via(StrEnum):
    """How the actor was identified, and so how far the name can be trusted."""

    SERVICE = "service"
    DICOM = "dicom"
    COMMAND = "command"
    TOKEN = "token"
    PROXY = "proxy"


@dataclass(frozen=True)
class Actor:
    """The person, device or service behind an event, and where it acted from."""

    name: str
    via: Via
    place: str = field(default_factory=socket.gethostname)  # our host, or a caller's address


SERVICE = Actor("octopacs", Via.SERVICE)


def cli_actor() -> Actor:
    """Identify who runs this command. Commands run as the service's user, so prefer SUDO_USER."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run under a UID without a passwd entry
        user = str(os.getuid())
    return Actor(os.environ.get("SUDO_USER") or user, Via.COMMAND, f"{user}@{socket.gethostname()}")
