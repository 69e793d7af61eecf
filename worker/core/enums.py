"""The coded values that the database stores. A value never changes once it has been stored."""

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


class StepKind(StrEnum):
    """What a step of a back-fill searches for, or fetches."""

    STUDY = "study"
    PATIENT = "patient"
    DAY = "day"  # one at a time, since a PACS limits how many studies it lists


class RetrieveMethod(StrEnum):
    """C-MOVE or C-GET."""

    MOVE = "move"
    GET = "get"


class ObjectKind(StrEnum):
    """The kinds of DICOM object that go to a destination."""

    SOURCE = "source"
    SEG = "seg"
    SR = "sr"
    PDF = "pdf"
    SC = "sc"
    COMPARISON = "comparison"  # the inter-eye SR, which goes wherever SRs do
    REJECTION = "rejection"  # a Rejection Note


class Role(StrEnum):
    """The processes that make up the service."""

    LISTENER = "listener"
    DISPATCHER = "dispatcher"
    WORKER = "worker"
    DELIVERY = "delivery"
    CONSOLE = "console"


class Rights(StrEnum):
    """What a user of the console may do."""

    READER = "reader"
    ADMINISTRATOR = "administrator"


class Priority(IntEnum):
    URGENT = 1
    ROUTINE = 2
    LOW = 3
    BACKFILL = 4


UNFINISHED = (ScanState.QUEUED, ScanState.RUNNING)
SET_ASIDE = (ScanState.SKIPPED, ScanState.WITHDRAWN, ScanState.ERASED)
UNDER_WAY = (DeliveryState.PENDING, DeliveryState.UNCONFIRMED)
UNDELIVERED = (*UNDER_WAY, DeliveryState.FAILED)
USUAL_KINDS = (ObjectKind.SEG, ObjectKind.SR, ObjectKind.PDF)
RESULT_KINDS = (*USUAL_KINDS, ObjectKind.SC)  # among which a destination chooses
ESSENTIAL = (Role.LISTENER, Role.DISPATCHER, Role.WORKER, Role.DELIVERY)  # to a scan
