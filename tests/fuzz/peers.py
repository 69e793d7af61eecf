"""Fuzz targets for what a peer sends. The peer is the other end of a socket pair."""

import socket
from contextlib import suppress
from io import BytesIO
from types import SimpleNamespace

from pydicom import uid
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.transport import AddressInformation, AssociationSocket

from dicom_io.network import commitment
from dicom_io.network.commitment import PUSH_MODEL, CommitmentHandler
from dicom_io.network.configuration import configure_pynetdicom, decode_message
from dicom_io.network.listener import Listener
from dicom_io.network.retrieve import _read_match
from dicom_io.network.storage_scp import StorageSCP
from tests.fuzz.inputs import Flag, encoded

CONTEXTS = {1: uid.OphthalmicTomographyImageStorage, 3: PUSH_MODEL}


class _WithoutTcpOptions(socket.socket):
    def setsockopt(self, *_):
        """Do nothing, since a socket pair is not TCP."""


def message(flags, payload):
    """Read a data set as a C-FIND match, and as a commitment request and report."""
    data_set, _ = encoded(flags, payload)
    try:
        decoded = decode_message(
            BytesIO(data_set), Flag.IMPLICIT in flags, True, Flag.DEFLATED in flags
        )
    except Exception:  # pynetdicom and the commitment handler both expect any error here
        return
    _read_match(decoded, ["StudyInstanceUID", "StudyDate", "PatientID"])
    event = SimpleNamespace(action_type=1, action_information=decoded, event_information=decoded)
    with suppress(Exception):
        commitment._read_request(event)
    try:
        report = commitment._read_report(event)
    except Exception:
        return
    assert all(0 <= each <= 0xFFFF for each in report.verdicts.values())  # it is stored as a status


class Connections:
    """Plays an input on an association, whose two loops it steps in one thread."""

    def __init__(self, folder):
        self._incoming = folder / "incoming"
        self._incoming.mkdir()
        configure_pynetdicom()
        _config.UNRESTRICTED_STORAGE_SERVICE = True  # as a listener sets it
        self.kept, self.refusals = [], []

    def connection(self, flags, payload):
        self._play(payload, is_established=True)

    def handshake(self, flags, payload):
        if (association := self._play(payload, is_established=False)).accepted_contexts:
            request = association.requestor.primitive
            titles = request.calling_ae_title.strip(), request.called_ae_title.strip()
            assert titles == ("DEVICE", "OCTOPACS")

    def _play(self, payload, is_established):
        self.kept, self.refusals = [], []
        plain, theirs = socket.socketpair()
        ours = _WithoutTcpOptions(fileno=plain.detach())
        with ours, theirs:
            theirs.sendall(payload)
            theirs.shutdown(socket.SHUT_WR)
            association = self._open(ours)
            if is_established:
                _establish(association)
            while not association.dul._kill_thread:
                _step(association)
                with suppress(BlockingIOError, ConnectionError):
                    theirs.recv(1 << 16, socket.MSG_DONTWAIT)
        assert list(self._incoming.iterdir()) == []
        assert "Internal error." not in self.refusals
        return association

    def _open(self, connection):
        association = Association(AE(), "acceptor")
        association.set_socket(AssociationSocket(association, client_socket=connection))
        association.requestor.address_info = AddressInformation("127.0.0.1", 1)
        association.acceptor.address_info = AddressInformation("127.0.0.1", 2)
        storing = StorageSCP(self._incoming, self._keep, self._refused)
        committing = CommitmentHandler(self._keep, self._keep, self._refused)
        listener = Listener("OCTOPACS", storing, admit=lambda caller: caller.ae_title == "DEVICE")
        association.bind(evt.EVT_REQUESTED, listener._on_request)
        for handler in (storing.limits.handler(), *storing.handlers(), *committing.handlers()):
            association.bind(*handler)
        evt.trigger(association, evt.EVT_CONN_OPEN, {"address": ("127.0.0.1", 1)})
        association.kill = lambda: None  # it would wait for the loop that this thread steps
        association._abort_blocking = lambda *_: association.acse.send_abort(0)
        return association

    def _keep(self, *arguments):
        self.kept.append(arguments)

    def _refused(self, caller, reason, status):
        self.refusals.append(reason)


def _establish(association):
    association.requestor.maximum_length = 0
    for number, sop_class in CONTEXTS.items():
        context = build_context(sop_class, uid.ExplicitVRLittleEndian)
        context.context_id, context.result, context._as_scp = number, 0, True
        association._accepted_cx[number] = context
    association.dul.event_queue.get()  # the connection's opening
    association.dul.state_machine.current_state, association.is_established = "Sta6", True


def _negotiate(association):
    association.requestor.primitive = association.dul.receive_pdu()
    evt.trigger(association, evt.EVT_REQUESTED, {})
    if not association.is_rejected:
        association.acse.negotiate_association()


def _step(association):
    dul = association.dul
    if dul.event_queue.empty() and not dul._process_recv_primitive():
        dul._is_transport_event()
    if not dul.event_queue.empty():
        dul.state_machine.do_action(dul.event_queue.get())
    if dul.state_machine.current_state == "Sta3" and not association.requestor.primitive:
        _negotiate(association)
    context_id, request = association.dimse.get_msg()
    if request:
        association._serve_request(request, context_id)
    elif dul.state_machine.current_state == "Sta8":  # the peer asks for release
        dul.event_queue.put("Evt17")
