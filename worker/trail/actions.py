"""What the trail records, and by whom."""

import os
import pwd
import socket
from dataclasses import dataclass, field
from enum import StrEnum


class Action(StrEnum):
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
    DELETION = "deletion"
    ERASURE = "erasure"
    NEURITIS = "neuritis"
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
    """What vouches for the actor's name."""

    SERVICE = "service"
    DICOM = "dicom"
    COMMAND = "command"
    TOKEN = "token"
    PROXY = "proxy"


@dataclass(frozen=True)
class Actor:
    name: str
    via: Via
    place: str = field(default_factory=socket.gethostname)  # or a caller's address


SERVICE = Actor("octopacs", Via.SERVICE)


def at_the_terminal() -> Actor:
    """Commands are run as the service's user, so it is sudo that knows the person."""
    try:
        own = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run under any number
        own = str(os.getuid())
    return Actor(os.environ.get("SUDO_USER") or own, Via.COMMAND, f"{own}@{socket.gethostname()}")
