"""Start the service and a small PACS, send scans through both, and show the results."""

import os
import shlex
import sys
import time
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

from pydicom import dcmread
from rich.console import Console

from ai.core.errors import UserError
from ai.datasets.phantom import make_phantom
from dicom_io.core.errors import UnreadableError
from dicom_io.network.association import Peer
from dicom_io.network.errors import SendError
from dicom_io.network.storage_scu import echo, store
from dicom_io.reading.files import read_header
from dicom_io.writing.tomogram import build_tomogram, make_conformant
from worker.access import tokens
from worker.audit import results, scans
from worker.audit.filters import Filters, ResultFilters
from worker.audit.formats import Format, render
from worker.core.enums import CORE_ROLES, Rights
from worker.db.engine import Database, connect
from worker.demo.pacs import LOOPBACK, DemoPacs, free_port
from worker.rendering.overlay import save_overlay
from worker.rendering.terminal import print_comparison, print_findings
from worker.service.serve import prepare
from worker.service.supervisor import Supervisor
from worker.settings.loading import load_settings
from worker.settings.model import PREFIX, Settings

_DEVICE = "DEVICE"
_START_TIMEOUT_S = 120
_SETTINGS = """\
data_dir = "data"

[listener]
port = {port}
min_free_mb = 100

[console]
port = {console_port}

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
    """Run the demo on these files, or on a phantom if there are none, in a new folder under
    `parent`. Return whether every scan was analysed or skipped, and delivered.
    """
    for file in files:
        try:
            read_header(file)
        except UnreadableError as error:
            raise UserError(f"{file}: {error}") from error
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="run-", dir=parent))
    console = Console(markup=False, highlight=False)
    synthetic = not files
    if synthetic:
        print("No scan was given, so the demo sends a generated phantom: the eye is synthetic.")
        files = [folder / "phantom.dcm"]
        make_conformant(build_tomogram(make_phantom().volume)).save_as(
            files[0], enforce_file_format=True
        )
    files = [_with_file_meta(file, folder / f"sent-{k}.dcm") for k, file in enumerate(files)]
    pacs = DemoPacs(folder / "pacs")
    try:
        settings = _write_settings(folder, pacs.port)
        prepare(settings, CORE_ROLES)
        database = connect(settings.database)
        with Supervisor(settings, CORE_ROLES, folder / "service.log") as supervisor:
            _send(files, settings, console)
            _print_progress(database, supervisor, console)
    finally:
        pacs.ae.shutdown()
    succeeded = _show_results(database, pacs, folder)
    if synthetic:
        print("\nThis eye is synthetic: its numbers show that the loop works, and nothing else.")
    _offer_console(settings, database, folder)
    return succeeded


def _with_file_meta(file: Path, copy: Path) -> Path:
    """Return the file, or a copy with File Meta Information if it has none: C-STORE takes the SOP
    class and the transfer syntax from there.
    """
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
        _SETTINGS.format(
            port=free_port(),
            console_port=free_port(),
            pacs_port=pacs_port,
            host=LOOPBACK,
            device=_DEVICE,
        )
    )
    return load_settings(path)


def _send(files: list[Path], settings: Settings, console: Console) -> None:
    """Wait for the service to answer C-ECHO, then send it each file."""
    service = Peer(settings.listener.ae_title, LOOPBACK, settings.listener.port)
    deadline = time.monotonic() + _START_TIMEOUT_S
    with console.status("Starting the service"):
        while not _answers_echo(service):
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


def _answers_echo(service: Peer) -> bool:
    try:
        echo(service, _DEVICE)
    except SendError:
        return False
    return True


def _print_progress(database: Database, supervisor: Supervisor, console: Console) -> None:
    """Print each scan's progress until none is pending. A delivery error raises UserError."""
    started, printed = time.monotonic(), set()
    with console.status("Working"):
        while True:
            supervisor.restart_dead()
            received = list(scans.scans(database, Filters()))
            for scan in received:
                steps = [scan.state]
                for each in scan.delivery.objects:
                    if each.error:
                        raise UserError(each.error)
                    if each.delivered_at:
                        steps.append(f"{each.kind} is in the PACS")
                for line in (f"scan {scan.scan}: {step}" for step in steps):
                    if line not in printed:
                        printed.add(line)
                        print(f"{time.monotonic() - started:6.1f} s  {line}", flush=True)
            if all(scan.delivery.state != "pending" for scan in received):
                return
            time.sleep(0.2)


def _show_results(database: Database, pacs: DemoPacs, folder: Path) -> bool:
    """Print the results, and save their overlays and PDFs. Return whether no scan failed."""
    pictures = []
    for result in results.results(database, ResultFilters()):
        print_findings(f"Scan {result.scan}", result)
        sent = {each.kind: pacs.files[each.sop_instance_uid] for each in result.delivery.objects}
        if "seg" in sent:
            overlay = folder / f"overlay-{result.scan}.png"
            report = folder / f"report-{result.scan}.pdf"
            save_overlay(sent["source"], sent["seg"], overlay)
            report.write_bytes(dcmread(sent["pdf"]).EncapsulatedDocument)
            pictures += [f"Overlay picture:  {overlay}", f"One-page report:  {report}"]
    for pair in results.comparisons(database, Filters()):
        print_comparison(f"Scans {pair.right_scan} and {pair.left_scan}", pair)
    print(f"\n$ octopacs audit scans --config {folder / 'octopacs.toml'}")
    received = list(scans.scans(database, Filters()))
    sys.stdout.writelines(render(scans.ScanRow, received, Format.TABLE))
    print(f"\nThe PACS's files: {pacs.folder}", *pictures, sep="\n")
    return all(scan.state != "failed" for scan in received)


def _offer_console(settings: Settings, database: Database, folder: Path) -> None:
    """Issue a token, and print how to open this run in the web console."""
    with database.begin() as session:
        _, token = tokens.issue(session, "demo", Rights.ADMINISTRATOR, timedelta(days=7))
    command = shlex.join([sys.argv[0], "serve", "--config", str(folder / "octopacs.toml")])
    print(
        "\nTo see this run in the web console (its PACS has stopped, so a resend will wait):",
        f"  Start    {command}",
        f"  Open     {settings.console.url}",
        f"  Sign in  {token}",
        sep="\n",
    )
