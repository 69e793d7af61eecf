"""How events are chained. docs/audit.md states it, since stored hashes depend on it."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from worker.db.tables import Event

# So that the runs which may hold a scan lie in one short stretch of their index.
LONGEST_RUN = 200

Run = tuple[int, int]  # the first and the last of consecutive scans


@dataclass(frozen=True)
class Head:
    number: int = 0
    hash: str = "0" * 64

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> "Head":
        if not (found := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip().lower())):
            raise UserError(
                "A head is a number, a colon and 64 hex digits, as `audit head` prints."
            )
        return cls(int(found[1]), found[2])


def read_head(session: Session) -> Head:
    last = session.execute(select(Event.id, Event.hash).order_by(Event.id.desc()).limit(1)).first()
    return Head(*last) if last else Head()


def runs_of(scans: Iterable[int]) -> list[Run]:
    runs: list[Run] = []
    for scan in sorted(set(scans)):
        if runs and runs[-1][1] == scan - 1 and scan - runs[-1][0] < LONGEST_RUN:
            runs[-1] = runs[-1][0], scan
        else:
            runs.append((scan, scan))
    return runs


def digest(previous: str, event: Event, runs: Sequence[Run]) -> str:
    when = event.at.isoformat(timespec="microseconds")
    fields = [event.id, when, event.actor, event.via, event.place, event.action, event.detail]
    text = json.dumps([previous, *fields, runs], separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
