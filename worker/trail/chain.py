"""The audit trail's hash chain. Stored hashes depend on its format, which docs/audit.md states."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from worker.db.tables import Event

# Runs are capped, so that finding a scan's events reads one short range of the `first_scan` index.
LONGEST_RUN = 200

Run = tuple[int, int]  # the first and last of consecutive scan IDs


@dataclass(frozen=True)
class Head:
    """The number and hash of the trail's last event. The default is that of an empty trail."""

    number: int = 0
    hash: str = "0" * 64

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> "Head":
        if not (match := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip().lower())):
            raise UserError("A trail head is NUMBER:HASH (64 hex digits), as `audit head` prints.")
        return cls(int(match[1]), match[2])


def read_head(session: Session) -> Head:
    last = session.execute(select(Event.id, Event.hash).order_by(Event.id.desc()).limit(1)).first()
    return Head(*last) if last else Head()


def runs_of(scans: Iterable[int]) -> list[Run]:
    """Compress scan IDs into sorted runs of at most `LONGEST_RUN` consecutive IDs."""
    runs: list[Run] = []
    for scan in sorted(set(scans)):
        if runs and runs[-1][1] == scan - 1 and scan - runs[-1][0] < LONGEST_RUN:
            runs[-1] = runs[-1][0], scan
        else:
            runs.append((scan, scan))
    return runs


def hash_event(previous: str, event: Event, runs: Sequence[Run]) -> str:
    """Hash an event together with the previous event's hash."""
    when = event.at.isoformat(timespec="microseconds")
    fields = [event.id, when, event.actor, event.via, event.place, event.action, event.detail]
    text = json.dumps([previous, *fields, runs], separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
