"""The tables. A change here needs a revision in migrations/versions; a test compares the two."""

from worker.core.row_ids import MAX_ID
from worker.db.tables.access import Login, SiteKey, Token
from worker.db.tables.base import Table, UtcDateTime
from worker.db.tables.files import Damage, ResultFile
from worker.db.tables.operations import Backfill, BackfillStep, Commitment, Heartbeat, Refusal
from worker.db.tables.patients import (
    Correction,
    Neuritis,
    PatientRecord,
    Recall,
    Remeasurement,
    VesselMatch,
)
from worker.db.tables.reviews import Draft, SignedReview
from worker.db.tables.scans import (
    Attempt,
    Comparison,
    Delivery,
    DeliveryResponse,
    Measurement,
    Result,
    Scan,
)
from worker.db.tables.trail import Event, Subject, WithdrawalReason

__all__ = [
    "MAX_ID",
    "Attempt",
    "Backfill",
    "BackfillStep",
    "Commitment",
    "Comparison",
    "Correction",
    "Damage",
    "Delivery",
    "DeliveryResponse",
    "Draft",
    "Event",
    "Heartbeat",
    "Login",
    "Measurement",
    "Neuritis",
    "PatientRecord",
    "Recall",
    "Refusal",
    "Remeasurement",
    "Result",
    "ResultFile",
    "Scan",
    "SignedReview",
    "SiteKey",
    "Subject",
    "Table",
    "Token",
    "UtcDateTime",
    "VesselMatch",
    "WithdrawalReason",
]
