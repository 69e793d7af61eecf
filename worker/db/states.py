"""The states that rows pass through."""

from enum import StrEnum


class ScanState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ANALYZED = "analyzed"
    SKIPPED = "skipped"
    FAILED = "failed"


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    CANCELED = "canceled"  # its result was superseded before it went
    FAILED = "failed"
