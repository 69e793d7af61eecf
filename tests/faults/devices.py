"""Ten simulated scanners, each DCMTK's storescu. Each resends a scan until it gets Success."""

import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Queue
from threading import Event, Thread

from pydicom import Dataset, uid

from ai.core.anatomy import Eye
from ai.datasets.phantom import make_phantom
from dicom_io.writing.tomogram import build_tomogram
from tests.faults.hospital import DEVICES
from tests.support import peers
from tests.support.builders import measures, photograph, save, tiny_scan

NAME = "Quixote"  # in every patient's name and ID, so it must never be logged
# The kinds in each twenty scans. Noise is segmented too, and its SR says that it failed quality.
_MIX = ["noise"] * 6 + ["right", "left", "photograph", "unreadable"]
_MIX += ["noise"] * 6 + ["right", "left"] * 2


@dataclass(frozen=True)
class Exam:
    kind: str
    dataset: Dataset
    path: Path


def make_exams(folder, count):
    """Write scans, each in its own study. A left eye has the preceding right eye's patient."""
    folder.mkdir()
    whole, exams = make_phantom((25, 288, 256)).volume, []
    cube = replace(whole, bscans=whole.bscans[6:19, 64:208, 64:192])
    for k in range(count):
        kind = _MIX[k % len(_MIX)]
        if kind in ("right", "left"):
            made = build_tomogram(replace(cube, eye=Eye[kind.upper()]))
        else:
            made = photograph() if kind == "photograph" else tiny_scan()
        if kind == "unreadable":
            del measures(made).PixelSpacing
        made.PatientID = f"{NAME}-{k - (kind == 'left')}"
        made.PatientName, made.StudyInstanceUID = f"{NAME}^Don", uid.generate_uid()
        made.StudyDate, made.DeviceSerialNumber = "20260105", "1"
        exams.append(Exam(kind, made, save(made, folder / f"{k}.dcm")))
    return exams


class Devices(ExitStack):
    def __init__(self, port, exams):
        super().__init__()
        self.acknowledged, self.not_acknowledged = [], 0
        self.to_come = deque(exams)
        self._port, self._waiting, self._off = port, Queue(), Event()
        self.callback(self._off.set)
        for title in DEVICES:
            Thread(target=self._run, args=(title,), daemon=True).start()

    def examine(self, count):
        with suppress(IndexError):
            for _ in range(count):
                self.send(self.to_come.popleft())

    def send(self, exam, *options):
        self._waiting.put((exam, options))

    @property
    def unsent(self):
        return self._waiting.unfinished_tasks

    def _run(self, title):
        while True:
            exam, options = self._waiting.get()
            while not (self._off.is_set() or self._store(title, exam, options)):
                self.not_acknowledged += 1
                time.sleep(1)
            self._waiting.task_done()

    def _store(self, title, exam, options):
        options = ["-v", "--dimse-timeout", "60", *options]
        done = peers.storescu(self._port, exam.path, calling=title, options=options)
        if is_stored := b"Received Store Response (Success)" in done.stdout + done.stderr:
            self.acknowledged.append(exam)
        return is_stored
