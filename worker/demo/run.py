"""Start the service and a small PACS, send scans through both, and show what came of it."""

import os
import time
from pathlib import Path
from tempfile import mkdtemp

from pydicom import dcmread
from rich.console import Console

from ai.comparison.inter_eye import InterEye
from ai.errors import UserError
from ai.findings import Findings
from ai.phantom import make_phantom
from dicom_io.errors import UnreadableError
from dicom_io.network.association import Peer
from dicom_io.network.errors import SendError
from dicom_io.network.sender import echo, store
from dicom_io.reading.files import read_header
from dicom_io.report.overlay import save_overlay
from dicom_io.writing.tomogram import as_tomogram, completed
from worker.audit import formats, queries
from worker.db.engine import Database, connect
from worker.demo.pacs import LOOPBACK, Pacs, free_port
from worker.service.names import Role
from worker.service.serve import prepare
from worker.service.supervisor import Supervisor
from worker.settings import PREFIX, Settings, load_settings
from worker.summary import print_comparison, print_findings

_DEVICE = "DEVICE"
_START_S = 120
_SETTINGS = """\
data_dir = "data"

[listener]
port = {port}
min_free_mb = 100

[[senders]]
ae_title = "{device}"
host = "{host}"
report_ms = true

[[destinations]]
name = "demo-pacs"
ae_title = "PACS"
host = "{host}"
port = {pacs_port}
"""


def run_demo(files: list[Path], parent: Path) -> bool:
    """Return whether every scan was analysed or skipped, and delivered."""
    for file in files:
        try:
            read_header(file)
        except UnreadableError as error:
            raise UserError(f"{file}: {error}") from error
    parent.mkdir(parents=True, exist_ok=True)
    folder, console = (
        Path(mkdtemp(prefix="run-", dir=parent)),
        Console(markup=False, highlight=False),
    )
    synthetic = not files
    if synthetic:
        print("No scan was given, so the demo sends a generated phantom: the eye is synthetic.")
        files = [folder / "phantom.dcm"]
        completed(as_tomogram(make_phantom().volume)).save_as(files[0], enforce_file_format=True)
    files = [_sendable(file, folder / f"sent-{k}.dcm") for k, file in enumerate(files)]
    pacs = Pacs(folder / "pacs")
    try:
        settings = _write_settings(folder, pacs.port)
        prepare(settings, list(Role))
        database = connect(settings.database)
        with Supervisor(settings, folder / "service.log") as supervisor:
            _send(files, settings, console)
            _follow(database, supervisor, console)
    finally:
        pacs.ae.shutdown()
    succeeded = _show(database, pacs, folder)
    if synthetic:
        print("\nThis eye is synthetic: its numbers show that the loop works, and nothing else.")
    return succeeded


def _sendable(file: Path, copy: Path) -> Path:
    """C-STORE takes a file's class and syntax from its meta, which a bare file lacks."""
    if (header := read_header(file)).preamble:
        return file
    header.save_as(copy, enforce_file_format=True)
    return copy


def _write_settings(folder: Path, pacs_port: int) -> Settings:
    # The demo must never reach the database or the PACS of a real installation.
    for name in [name for name in os.environ if name.upper().startswith(PREFIX)]:
        del os.environ[name]
    path = folder / "octopacs.toml"
    path.write_text(
        _SETTINGS.format(port=free_port(), pacs_port=pacs_port, host=LOOPBACK, device=_DEVICE)
    )
    return load_settings(path)


def _send(files: list[Path], settings: Settings, console: Console) -> None:
    service = Peer(settings.listener.ae_title, LOOPBACK, settings.listener.port)
    deadline = time.monotonic() + _START_S
    with console.status("Starting the service"):
        while not _answers(service):
            if time.monotonic() > deadline:
                raise UserError(
                    f"The service did not start: see service.log beside {settings.data_dir}."
                )
            time.sleep(0.2)
    print(f"The service is up: {service}.")
    for file in files:
        try:
            store(service, _DEVICE, file)
        except SendError as error:
            raise UserError(f"{file}: {error}") from error
        print(f"Sent {file} by C-STORE.")


def _answers(service: Peer) -> bool:
    try:
        echo(service, _DEVICE)
    except SendError:
        return False
    return True


def _follow(database: Database, supervisor: Supervisor, console: Console) -> None:
    started, said = time.monotonic(), set()
    with console.status("Working"):
        while True:
            supervisor.restart_dead()
            scans = list(queries.scans(database, queries.Filters()))
            for scan in scans:
                steps = [scan["state"]]
                for each in scan["delivery"]["objects"]:
                    if each["error"]:
                        raise UserError(each["error"])
                    if each["delivered_at"]:
                        steps.append(f"{each['kind']} is in the PACS")
                for line in (f"scan {scan['scan']}: {step}" for step in steps):
                    if line not in said:
                        said.add(line)
                        print(f"{time.monotonic() - started:6.1f} s  {line}", flush=True)
            if all(scan["delivery"]["state"] != "pending" for scan in scans):
                return
            time.sleep(0.2)


def _show(database: Database, pacs: Pacs, folder: Path) -> bool:
    pictures = []
    for result in queries.results(database, queries.Filters()):
        print_findings(f"Scan {result['scan']}", Findings.model_validate(result))
        sent = {o["kind"]: pacs.files[o["sop_instance_uid"]] for o in result["delivery"]["objects"]}
        if "seg" in sent:
            overlay, report = (
                folder / f"overlay-{result['scan']}.png",
                folder / f"report-{result['scan']}.pdf",
            )
            save_overlay(sent["source"], sent["seg"], overlay)
            report.write_bytes(dcmread(sent["pdf"]).EncapsulatedDocument)
            pictures += [f"Overlay picture:  {overlay}", f"One-page report:  {report}"]
    for each in queries.comparisons(database, queries.Filters()):
        title = f"Scans {each['right_scan']} and {each['left_scan']}"
        print_comparison(title, InterEye.model_validate(each))
    print(f"\n$ octopacs audit scans --config {folder / 'octopacs.toml'}")
    scans = list(queries.scans(database, queries.Filters()))
    formats.write(scans, formats.SCAN_COLUMNS, formats.Format.TABLE)
    print(f"\nThe PACS's files: {pacs.folder}", *pictures, sep="\n")
    return all(scan["state"] != "failed" for scan in scans)
