"""Run the `octopacs` command in a subprocess, as its users do."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.peers import free_port, wait_for

OCTOPACS = Path(sys.executable).with_name("octopacs")


def octopacs(*arguments):
    return subprocess.run([OCTOPACS, *arguments], capture_output=True, text=True, timeout=600)


class Service:
    def __init__(
        self, folder, pacs_port, top="", worker="", objects=None, console="enabled = false"
    ):
        self.port, self.config, self.log = free_port(), folder / "service.toml", folder / "log"
        self.data = folder / "data"
        chosen = f", objects = {objects}" if objects else ""
        self.config.write_text(f"""{top}
data_dir = "data"
listener = {{port = {self.port}, min_free_mb = 0}}
senders = [{{ae_title = "DEVICE", host = "127.0.0.1", report_ms = true}}]
destinations = [
    {{name = "pacs", ae_title = "PACS", host = "127.0.0.1", port = {pacs_port}{chosen}}},
]
worker = {{{worker}}}
console = {{{console}}}
""")

    @contextmanager
    def running(self):
        with self.log.open("w") as log:
            process = subprocess.Popen([OCTOPACS, "serve", "--config", self.config], stderr=log)
        try:
            wait_for(lambda: self.logged("Listening") or process.poll() is not None, "the listener")
            assert process.poll() is None, self.log.read_text()
            yield process
        finally:
            process.terminate()
            process.wait()

    def logged(self, words):
        return words in self.log.read_text()

    def audit(self, what):
        done = octopacs("audit", what, "--format", "json", "--config", self.config)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def finished_scans(self):
        """Wait until no scan is pending, and return the audit's rows of scans."""

        def scans():
            found = self.audit("scans")
            return all(scan["delivery"]["state"] != "pending" for scan in found) and found

        return wait_for(scans, "the service to finish")
