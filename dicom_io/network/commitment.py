"""The messages of Storage Commitment, in both roles. Transactions and retries are the caller's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt
from pynetdicom.events import Event

from dicom_io.network.association import Peer, associate, status_of
from dicom_io.network.callers import (
    SUCCESS,
    Caller,
    RefusalError,
    Refused,
    answer,
    caller_of,
    log_refusal,
)
from dicom_io.reading.header import text

PUSH_MODEL, _INSTANCE = uid.UID("1.2.840.10008.1.20.1"), uid.UID("1.2.840.10008.1.20.1.1")
PROCESSING_FAILURE, NO_SUCH_OBJECT, CLASS_CONFLICT = 0x0110, 0x0112, 0x0119
_INVALID_ARGUMENT = 0x0115
_REQUEST, _ALL_COMMITTED, _SOME_FAILED = 1, 1, 2
MOST_OBJECTS = 10_000
_LONGEST_UID = 256


class Item(NamedTuple):
    class_uid: str
    instance_uid: str


@dataclass(frozen=True)
class Request:
    transaction_uid: str
    items: Sequence[Item]


@dataclass(frozen=True)
class Report:
    transaction_uid: str
    verdicts: Mapping[Item, int]  # Success, or the reason for failure


Message = TypeVar("Message", Request, Report)


@dataclass(frozen=True)
class Committing:
    """Each may return only once the message is on record."""

    requested: Callable[[Caller, Request], None]
    reported: Callable[[Caller, Report], None]
    refused: Refused = log_refusal

    def handlers(self) -> list[evt.EventHandlerType]:
        return [
            (evt.EVT_N_ACTION, _handle, [_read_request, self.requested, self.refused]),
            (evt.EVT_N_EVENT_REPORT, _handle, [_read_report, self.reported, self.refused]),
        ]


def ask(peer: Peer, calling: str, request: Request, reported: Callable[[Report], None]) -> None:
    """`reported` is called if the peer reports at once. Most call back instead."""
    action = Dataset()
    action.TransactionUID = request.transaction_uid
    action.ReferencedSOPSequence = [_citing(each) for each in request.items]
    arguments = [_read_report, lambda _, report: reported(report), log_refusal]
    handlers = [(evt.EVT_N_EVENT_REPORT, _handle, arguments)]
    with associate(peer, calling, [build_context(PUSH_MODEL)], handlers=handlers) as association:
        status, _ = association.send_n_action(action, _REQUEST, PUSH_MODEL, _INSTANCE)
    status_of(peer, status, "the request for storage commitment")


def check_offered(peer: Peer, calling: str) -> None:
    with associate(peer, calling, [build_context(PUSH_MODEL)]):
        pass


def tell(peer: Peer, calling: str, report: Report) -> None:
    event = Dataset()
    event.TransactionUID = report.transaction_uid
    if held := [_citing(item) for item, reason in report.verdicts.items() if reason == SUCCESS]:
        event.ReferencedSOPSequence = held
    if failed := [_citing(*verdict) for verdict in report.verdicts.items() if verdict[1]]:
        event.FailedSOPSequence = failed
    kind, role = _SOME_FAILED if failed else _ALL_COMMITTED, build_role(PUSH_MODEL, scp_role=True)
    with associate(peer, calling, [build_context(PUSH_MODEL)], roles=[role]) as association:
        status, _ = association.send_n_event_report(event, kind, PUSH_MODEL, _INSTANCE)
    status_of(peer, status, "the report on storage commitment")


def _handle(
    event: Event,
    read: Callable[[Event], Message],
    record: Callable[[Caller, Message], None],
    refused: Refused,
) -> tuple[Dataset, None]:
    caller = caller_of(event)
    try:
        message = read(event)
    except Exception:  # a damaged stream makes the parser raise nearly anything
        status, reason = (
            _INVALID_ARGUMENT,
            f"It needs a Transaction UID, and 1 to {MOST_OBJECTS} objects.",
        )
    else:
        try:
            record(caller, message)
            return answer(SUCCESS), None
        except RefusalError as error:
            status, reason = PROCESSING_FAILURE, str(error)
    refused(caller, f"Storage commitment: {reason}", status)
    return answer(status, reason), None


def _read_request(event: Event) -> Request:
    action = event.action_information
    items = list(dict.fromkeys(map(_cited, action.ReferencedSOPSequence)))
    if event.action_type != _REQUEST or not 0 < len(items) <= MOST_OBJECTS:
        raise ValueError
    return Request(_uid(action, "TransactionUID"), items)


def _read_report(event: Event) -> Report:
    told = event.event_information
    verdicts = dict.fromkeys(map(_cited, told.get("ReferencedSOPSequence") or []), SUCCESS)
    for each in told.get("FailedSOPSequence") or []:
        verdicts[_cited(each)] = int(each.get("FailureReason") or PROCESSING_FAILURE)
    return Report(_uid(told, "TransactionUID"), verdicts)


def _cited(item: Dataset) -> Item:
    return Item(_uid(item, "ReferencedSOPClassUID"), _uid(item, "ReferencedSOPInstanceUID"))


def _uid(dataset: Dataset, keyword: str) -> str:
    if not 0 < len(value := text(dataset, keyword)) <= _LONGEST_UID:
        raise ValueError
    return value


def _citing(item: Item, failure: int = SUCCESS) -> Dataset:
    cited = Dataset()
    cited.ReferencedSOPClassUID, cited.ReferencedSOPInstanceUID = item
    if failure:
        cited.FailureReason = failure
    return cited
