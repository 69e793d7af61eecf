"""The service with the shipped models, and a reviewer at its console."""

import numpy as np

from tests.support.console import console
from tests.support.site import Site
from tests.support.ward import Ward
from worker.db.tables import Result


class Desk(Site):
    """A Site with the real analyzer, and a reviewer at its console."""

    alarms = Ward.alarms

    def __init__(self, settings, database, analyzer, stack):
        super().__init__(settings, database, None)
        self.worker._analyzer = analyzer
        self.console = stack.enter_context(console(settings, database))
        self.client = stack.enter_context(self.console.api_client("Zoë Łaska", "reviewer"))

    def call(self, method, scan, part="", *, by=None, status=200, **body):
        url = f"/api/v1/scans/{scan}/review{part}"
        answer = (by or self.client).request(method, url, json=body or None)
        assert answer.status_code == status, answer.text
        return answer

    def state(self, scan):
        return self.call("GET", scan).json()

    def version(self, scan):
        return {key: self.state(scan)[key] for key in ("result", "revision")}

    def edit(self, scan, **edits):
        return self.call("PUT", scan, "/draft", edits=edits, **self.version(scan)).json()["numbers"]

    def sign(self, scan, **options):
        answer = self.call("POST", scan, "/sign", **self.version(scan) | options).json()
        self.work()
        return answer

    def surfaces(self, scan):
        layout = self.state(scan)["layout"]
        rows = np.frombuffer(self.call("GET", scan, "/surfaces").content, "<f4")
        return rows.reshape(layout["frames"], 8, layout["columns"])

    def raise_ilm(self, scan, rows=4):
        """Edits that raise the ILM in every frame."""
        return [
            {"frame": n, "surface": 0, "start": 0, "rows": (ilm - rows).tolist()}
            for n, ilm in enumerate(self.surfaces(scan)[:, 0], 1)
        ]

    def findings(self, scan):
        return self.rows(Result, scan_id=scan, superseded=False)[0].findings

    def file(self, scan, kind):
        return self.settings.data_dir / self.rows(Result, scan_id=scan)[-1].files[kind]


def texts(dataset):
    return " ".join(str(each.value) for each in dataset.iterall() if each.VR in "UT LT LO")
