"""A TCP proxy that can slow or cut its connections."""

import socket
import time
from contextlib import ExitStack, suppress
from threading import Thread

from tests.support.peers import free_port

_DATA_PDU = 4


class Relay(ExitStack):
    """`mode` is None, "slow", "cut" (in mid-object) or "mute" (the response is dropped)."""

    def __init__(self, to_port):
        super().__init__()
        self.port, self.mode, self.hits, self._to_port = free_port(), None, 0, to_port
        self._server = self.enter_context(socket.create_server(("127.0.0.1", self.port)))
        Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._connect, args=self._server.accept()[:1], daemon=True).start()

    def _connect(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._to_port)) as far:
            back = Thread(target=self._forward, args=(far, near, "mute"), daemon=True)
            back.start()
            self._forward(near, far, "cut")
            back.join()

    def _forward(self, source, sink, breaks_on):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 13):
                in_answer, in_object = data[0] == _DATA_PDU, len(data) == 1 << 13
                if self.mode == breaks_on and (in_answer if breaks_on == "mute" else in_object):
                    self.hits += 1
                    break
                if self.mode == "slow":
                    self.hits += 1
                    time.sleep(0.5)
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
