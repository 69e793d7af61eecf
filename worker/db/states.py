"""The states that rows pass through."""

from enum import IntEnum, StrEnum


class ScanState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ANALYZED = "analyzed"
    SKIPPED = "skipped"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"
    ERASED = "erased"


class DeliveryState(StrEnum):
    PENDING = "pending"
    UNCONFIRMED = "unconfirmed"  # stored, in a PACS that has yet to commit to it
    DELIVERED = "delivered"
    CANCELED = "canceled"
    FAILED = "failed"


class StepState(StrEnum):
    """Of a step of a back-fill, or of a device's request for commitment."""

    PENDING = "pending"
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"


class Priority(IntEnum):
    URGENT = 1
    ROUTINE = 2
    LOW = 3
    BACKFILL = 4


UNFINISHED = (ScanState.QUEUED, ScanState.RUNNING)
SET_ASIDE = (ScanState.SKIPPED, ScanState.WITHDRAWN, ScanState.ERASED)
UNDER_WAY = (DeliveryState.PENDING, DeliveryState.UNCONFIRMED)
UNDELIVERED = (*UNDER_WAY, DeliveryState.FAILED)
