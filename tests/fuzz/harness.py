"""Pass an input to its target."""

import warnings

from tests.fuzz.inputs import Target, split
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
        }

    def run(self, data):
        target, flags, payload = split(data)
        with warnings.catch_warnings(action="ignore"):
            self._targets[target](flags, payload)
