"""Which libraries a command loads, since those decide how soon it answers."""

import subprocess
import sys

from benchmarks.archive import fill
from worker.settings.model import Settings

SLOW = {
    "alembic", "celery", "cryptography", "fastapi", "httpx", "kombu", "matplotlib", "numpy",
    "psycopg", "pydicom", "pynetdicom", "scipy", "torch",
}  # fmt: skip
RUN = """
import contextlib, sys
from worker.cli.main import app
for command in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        app(command.split())
"""


def loaded_by(script, *arguments):
    """Run a script in a new interpreter. Return its output, and the packages that it imported."""
    listing = "import sys; print('\\n', *sys.modules)"
    command = [sys.executable, "-c", f"{script}\n{listing}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    output, modules = done.stdout.rstrip().rsplit("\n", 1)
    return output, {each.partition(".")[0] for each in modules.split()}


def test_help_loads_no_slow_library_and_no_database():
    commands = ("", "analyze", "backfill", "ms fit", "patient", "reference fit", "token")
    output, loaded = loaded_by(RUN, *(f"{each} --help" for each in commands))
    assert output.count("Usage") == len(commands)
    assert loaded & {*SLOW, "sqlalchemy", "pydantic_settings"} == set()


def test_status_and_audit_look_ups_load_no_slow_library(tmp_path):
    (tmp_path / "octopacs.toml").write_text('data_dir = "."')
    fill(Settings(data_dir=tmp_path).database, 4)
    look_ups = [f"audit {each} --scan 1 --format json" for each in ("scans", "results", "trail")]
    output, loaded = loaded_by(RUN, "status", *look_ups)
    assert "4 received" in output
    assert all(f'"{each}"' in output for each in ("sop_class_uid", "thickness_um", "receipt"))
    assert loaded & SLOW == set()


def test_the_settings_and_the_table_of_analyze_load_no_database():
    script = "import worker.audit.study_table, worker.cli.options as o; o.settings_from(None)"
    assert loaded_by(script)[1] & {"sqlalchemy", "celery", "pynetdicom"} == set()


def test_the_worker_s_main_process_loads_no_dicom_or_array_library():
    script = "import worker.service.roles, worker.jobs.broker, worker.jobs.watchdog"
    assert loaded_by(script)[1] & {"numpy", "pydicom"} == set()


def test_the_service_roles_never_import_torch():
    script = "import worker.service.serve, worker.jobs.dispatcher, worker.console.serving"
    assert "torch" not in loaded_by(script)[1]
