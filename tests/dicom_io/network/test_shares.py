"""Slow and greedy peers are cut off on record, and leave room for the devices."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest
from pynetdicom import AE, build_context, timer
from pynetdicom.sop_class import Verification

from dicom_io.network.shares import MAX_ASSOCIATIONS, MAX_HANDSHAKES
from dicom_io.network.storage_scu import echo
from tests.support import peers
from tests.support.pdus import COMMAND, p_data
from tests.support.receiver import Receiver

REQUEST_START, TLS_START = b"\x01\0\0\0\x10\0", b"\x16\x03\x01\x10\0"


@pytest.fixture
def receiver(tmp_path):
    return Receiver(tmp_path)


def connect(receiver):
    return socket.create_connection(("127.0.0.1", receiver.peer.port))


def associate(receiver, address):
    contexts, port = [build_context(Verification)], receiver.peer.port
    return AE("DEVICE").associate(
        "127.0.0.1", port, contexts, "OCTOPACS", bind_address=(address, 0)
    )


def trickle_until_refused(receiver, connection, data):
    """Keep sending `data`, far more often than any timeout. Return the recorded reason."""

    def is_refused():
        with suppress(OSError):
            connection.send(data)
        return receiver.refusals

    peers.wait_for(is_refused, "the refusal", 30)
    ((caller, reason, _),) = receiver.refusals
    assert caller.address == "127.0.0.1"
    return reason


@pytest.mark.parametrize("start", [b"", REQUEST_START, TLS_START], ids=["silent", "plain", "TLS"])
def test_the_handshake_has_one_deadline_however_the_bytes_come(receiver, authority, start):
    tls = authority.issue("octopacs").as_server() if start == TLS_START else None
    with receiver.listening(tls, handshake_s=1) as ae, connect(receiver) as connection:
        connection.sendall(start)
        reason = trickle_until_refused(receiver, connection, start and b"\0")
        peers.wait_for(lambda: not ae.active_associations, "its threads to end", 30)
    assert ("TLS handshake failed" if tls else "No association was requested within 1 s") in reason


def test_stalled_handshakes_do_not_lock_out_a_device_at_their_own_address(receiver):
    with receiver.listening(handshake_s=60), ExitStack() as held:
        for _ in range(MAX_ASSOCIATIONS):
            held.enter_context(connect(receiver)).sendall(REQUEST_START)
        displaced = MAX_ASSOCIATIONS - MAX_HANDSHAKES
        peers.wait_for(lambda: len(receiver.refusals) == displaced, "the refusals", 30)
        echo(receiver.peer, "DEVICE")
    assert all("the oldest was closed" in reason for _, reason, _ in receiver.refusals)


def test_a_probe_that_only_connects_is_no_refusal_and_holds_nothing(receiver):
    with receiver.listening(handshake_s=60) as ae:
        connect(receiver).close()
        echo(receiver.peer, "DEVICE")
        peers.wait_for(lambda: not ae.active_associations, "its threads to end", 30)
    assert receiver.refusals == []


def test_an_address_gets_half_of_the_free_associations(receiver, monkeypatch):
    monkeypatch.setattr("dicom_io.network.shares.MAX_ASSOCIATIONS", 4)
    with receiver.listening():
        made = [associate(receiver, f"127.0.0.{n}") for n in (2, 2, 2, 3, 3, 4, 5)]
        assert [each.is_established for each in made] == [1, 1, 0, 1, 0, 1, 0]
        answer = made[2].acceptor.primitive
        assert (answer.result_str, answer.reason_str) == (
            "Rejected Transient",
            "Local limit exceeded",
        )
        made[0].release()
        assert associate(receiver, "127.0.0.5").is_established
    assert [(caller.address[-1], reason) for caller, reason, _ in receiver.refusals] == [
        ("2", "The caller's address already has its share of the associations."),
        ("3", "The caller's address already has its share of the associations."),
        ("5", "All 4 associations are in use."),
    ]


def test_one_address_can_have_sixteen_associations(receiver):
    with receiver.listening():
        made = [associate(receiver, "127.0.0.1") for _ in range(16)]
        assert all(each.is_established for each in made)
        for each in made:
            each.release()


def test_connections_past_an_addresss_limit_are_closed_on_record(receiver, monkeypatch):
    monkeypatch.setattr("dicom_io.network.shares.MAX_CONNECTIONS", 1)
    with receiver.listening():
        assert associate(receiver, "127.0.0.1").is_established
        with connect(receiver) as second:
            assert second.recv(1) == b""
    assert "connections" in receiver.refusals[0][1]


@pytest.mark.parametrize(
    ("start", "drop"),
    [(b"\x04\0\0\0\x10\0", b"\0"), (b"", p_data(1, (COMMAND, b"\0")))],
    ids=["bytes of one PDU", "PDUs of one message"],
)
def test_a_peer_that_trickles_after_the_handshake_is_cut_off(receiver, start, drop):
    with receiver.listening(timeout_s=2) as ae:
        connection = receiver.associate().dul.socket.socket
        connection.sendall(start)
        assert "too slow" in trickle_until_refused(receiver, connection, drop)
        peers.wait_for(lambda: not ae.active_associations, "the slot to be freed", 30)


def test_a_step_of_the_clock_ends_no_association(receiver, monkeypatch):
    with receiver.listening():
        (idle := timer.Timer(60)).start()
        monkeypatch.setattr(time, "time", lambda: 2**32)
        assert not idle.expired
