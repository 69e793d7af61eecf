"""A listener without a database behind it."""

from contextlib import contextmanager

from pydicom import dcmread, uid
from pynetdicom import AE, build_context

from dicom_io.network.association import Peer
from dicom_io.network.listener import Listener
from dicom_io.network.storage_scp import StorageSCP
from tests.support import peers


class Receiver:
    def __init__(self, folder):
        self.incoming, self.kept, self.refusals = folder / "incoming", [], []
        self.peer = Peer("OCTOPACS", "127.0.0.1", peers.free_port())
        self.incoming.mkdir()

    def keep(self, path, header, caller):
        self.kept.append((dcmread(path), caller))

    @contextmanager
    def listening(self, tls=None, **options):
        own = ("admit", "knows", "committing", "handshake_s")
        who = {key: options.pop(key) for key in own if key in options}
        defaults = {"keep": self.keep, "refused": lambda *refusal: self.refusals.append(refusal)}
        listener = Listener("OCTOPACS", StorageSCP(self.incoming, **defaults | options), **who)
        ae = listener.start("127.0.0.1", {self.peer.port: tls})
        try:
            yield ae
        finally:
            ae.shutdown()

    def associate(self, syntaxes=uid.ExplicitVRLittleEndian):
        contexts = [build_context(uid.OphthalmicTomographyImageStorage, syntaxes)]
        return AE("DEVICE").associate("127.0.0.1", self.peer.port, contexts, "OCTOPACS")

    def leftovers(self):
        return list(self.incoming.iterdir())
