"""Pass an input to its target."""

import warnings
from unittest.mock import patch

import numpy as np

from tests.fuzz.inputs import Flag, Target, split
from tests.fuzz.objects import Objects
from tests.fuzz.peers import Connections, message


class Harness:
    """Runs inputs, with its files in `folder`. An exception is a finding."""

    def __init__(self, folder):
        objects, self.connections = Objects(folder), Connections(folder)
        self._targets = {
            Target.SCAN: objects.scan,
            Target.NEIGHBOR: objects.neighbor,
            Target.FILE: objects.file,
            Target.VOL: objects.vol,
            Target.MESSAGE: message,
            Target.CONNECTION: self.connections.connection,
            Target.HANDSHAKE: self.connections.handshake,
        }

    def run(self, data):
        target, flags, payload = split(data)
        held_bytes = 24 if Flag.ON_DISK in flags else 1 << 16
        with (
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="raise", under="ignore"),  # a NaN would pass most comparisons
            patch("dicom_io.reading.lazy_dataset._MAX_HELD_VALUE_BYTES", held_bytes),
        ):
            self._targets[target](flags, payload)
