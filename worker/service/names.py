"""The roles' names, apart from their code so that `--help` stays quick."""

from enum import StrEnum


class Role(StrEnum):
    LISTENER = "listener"
    DISPATCHER = "dispatcher"
    WORKER = "worker"
    DELIVERY = "delivery"
    CONSOLE = "console"


ESSENTIAL = (Role.LISTENER, Role.DISPATCHER, Role.WORKER, Role.DELIVERY)  # to a scan
