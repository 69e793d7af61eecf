"""Run the real service on loopback, with a PACS, for the benchmarks to send scans through."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select

from benchmarks.cubes import as_new_patient
from dicom_io.network.association import Peer
from dicom_io.network.errors import SendError
from dicom_io.network.storage_scu import echo, store
from worker.core.enums import CORE_ROLES, DeliveryState, Role, ScanState
from worker.db.engine import Database, connect
from worker.db.tables import Attempt, Delivery, Result, Scan
from worker.demo.pacs import LOOPBACK, DemoPacs, free_port
from worker.service.serve import prepare
from worker.service.supervisor import Supervisor
from worker.settings.model import PREFIX, Settings

DEVICE = "DEVICE"


@dataclass(frozen=True)
class Service:
    """A temporary installation of the service, with ways to send it scans and wait for them."""

    folder: Path
    settings: Settings
    database: Database

    @property
    def peer(self) -> Peer:
        return Peer(self.settings.listener.ae_title, LOOPBACK, self.settings.listener.port)

    def started(self, *roles: Role) -> Supervisor:
        """A context manager that runs these roles, or by default the core ones."""
        return Supervisor(self.settings, roles or CORE_ROLES, self.folder / "log")

    def send(self, scan: Path) -> float:
        """Send a copy of the scan as a new patient. Return the time at which the C-STORE ended."""
        return self.store(as_new_patient(scan, self.folder / "sent.dcm"))

    def store(self, scan: Path) -> float:
        """Send a scan as it is. Return the time at which the C-STORE ended."""
        self.wait_for_listener()
        store(self.peer, DEVICE, scan)
        return time.time()

    def wait_until_ready(self) -> None:
        """Wait for the line of the log that says that the worker has loaded its models."""
        (log := self.folder / "log").touch()
        for _ in range(1200):
            if "Ready:" in log.read_text():
                return
            time.sleep(0.1)
        raise SystemExit(log.read_text())

    def wait_for_listener(self) -> None:
        for _ in range(600):
            try:
                return echo(self.peer, DEVICE)
            except SendError:
                time.sleep(0.2)
        raise SystemExit((self.folder / "log").read_text())

    def finished(self) -> float:
        """Wait until the PACS has everything. Return the time at which it took the last object."""
        scans = select(Scan.id).where(Scan.state.in_([ScanState.QUEUED, ScanState.RUNNING]))
        unsent = select(Delivery.id).where(Delivery.state != DeliveryState.DELIVERED)
        while True:
            with self.database.begin() as session:
                if error := session.scalar(select(func.max(Attempt.error))):
                    raise SystemExit(f"{error}\n{(self.folder / 'log').read_text()}")
                if not (session.scalar(scans) or session.scalar(unsent)):
                    if session.scalar(select(Result.id).filter_by(quality_passed=False)):
                        raise SystemExit("A scan was not measured, so its timing is not valid.")
                    return session.scalar(select(func.max(Delivery.delivered_at))).timestamp()
            time.sleep(0.5)

    def job_s(self, scan: Path) -> float:
        """Send a scan, and return the seconds from its C-STORE to the PACS taking its results."""
        sent = self.send(scan)
        return self.finished() - sent

    def result_bytes(self) -> int:
        """The size of the last result's files: its objects, its pictures and its segmentation."""
        with self.database.begin() as session:
            files = session.scalars(select(Result.files).order_by(Result.id.desc())).first()
        return sum((self.settings.data_dir / each).stat().st_size for each in files.values())

    def worker_pid(self) -> int:
        with self.database.begin() as session:
            return int(session.scalar(select(func.max(Attempt.worker))).rpartition(":")[2])


@contextmanager
def temp_service(*, orthanc: bool = False, concurrency: int = 1) -> Iterator[Service]:
    """Set up the service and a PACS in a temporary folder, without starting any role.

    The settings are the defaults, except that reports include the MS score.
    """
    for name in [name for name in os.environ if name.upper().startswith(PREFIX)]:
        if name != f"{PREFIX}MODELS__RUNTIME":  # so no real database or PACS is used
            del os.environ[name]
    with TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        port = stack.enter_context((_orthanc if orthanc else _demo_pacs)(folder / "pacs"))
        settings = Settings(
            data_dir=folder / "data",
            listener={"port": free_port()},
            worker={"concurrency": concurrency},
            senders=[{"ae_title": DEVICE, "host": LOOPBACK, "report_ms": True}],
            destinations=[{"name": "pacs", "ae_title": "PACS", "host": LOOPBACK, "port": port}],
        )
        prepare(settings, CORE_ROLES)
        yield Service(folder, settings, connect(settings.database))


@contextmanager
def _orthanc(folder: Path) -> Iterator[int]:
    from tests.support.peers import Orthanc

    with Orthanc(folder) as server:
        yield server.port


@contextmanager
def _demo_pacs(folder: Path) -> Iterator[int]:
    spawn = multiprocessing.get_context("spawn")
    ports = spawn.Queue()
    (process := spawn.Process(target=_serve_pacs, args=(folder, ports))).start()
    try:
        yield ports.get(timeout=120)
    finally:
        process.kill()


def _serve_pacs(folder: Path, ports: "multiprocessing.Queue[int]") -> None:
    ports.put(DemoPacs(folder).port)
    multiprocessing.parent_process().join()


def memory_mb(pid: int, key: str = "VmHWM") -> float:
    """A process's peak resident memory, or with "VmRSS" its current one. NaN if not reported."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(e.split()[1]) / 1024 for e in lines if e.startswith(key)), float("nan"))
