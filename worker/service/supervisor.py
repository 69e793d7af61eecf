"""Run every role as a child process, and start again any that dies."""

import logging
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread
from typing import Self

from ai.errors import UserError
from worker.logs import set_up_logging
from worker.service.names import Role
from worker.service.roles import run_role
from worker.settings import Settings

logger = logging.getLogger(__name__)

_GRACE_S = 60  # for a running scan to finish; after that its lease brings it back


class Supervisor:
    def __init__(self, settings: Settings, log: Path | None = None) -> None:
        self._settings, self._log = settings, log
        self._children: dict[Role, BaseProcess] = {}

    def __enter__(self) -> Self:
        for role in Role:
            self._start(role)
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children.values():
            child.terminate()
        deadline = time.monotonic() + _GRACE_S
        for child in self._children.values():
            child.join(max(0, deadline - time.monotonic()))
            child.kill()

    def restart_dead(self) -> None:
        for role, child in self._children.items():
            if not child.is_alive():
                logger.warning(
                    "The %s ended with code %s; starting it again.", role, child.exitcode
                )
                self._start(role)

    def _start(self, role: Role) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._children[role] = spawn.Process(target=_child, args=(role, self._settings, self._log))
        self._children[role].start()


def _child(role: Role, settings: Settings, log: Path | None) -> None:
    os.setpgrp()  # Ctrl-C goes to the supervisor alone, which then stops each role in order
    if log:
        with log.open("ab") as file:
            os.dup2(file.fileno(), sys.stdout.fileno())
            os.dup2(file.fileno(), sys.stderr.fileno())
    set_up_logging()
    Thread(target=_stop_with_parent, daemon=True).start()
    logger.info("The %s is process %d.", role, os.getpid())
    try:
        run_role(role, settings)
    except UserError as error:
        logger.error("%s", error)
        sys.exit(1)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
