"""Fixtures that all tests share: models, phantoms, databases, settings and peers."""

import gc
import hashlib
import os
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest
from hypothesis import settings
from sqlalchemy import make_url
from typer.testing import CliRunner

from ai.analyses.analyzer import Analyzer
from ai.core.anatomy import Eye
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.datasets.phantom import make_phantom
from ai.models.segmenter_folder import load_segmenter
from dicom_io.writing.tomogram import build_tomogram
from tests.support import peers
from tests.support.certificates import Authority
from tests.support.data_sets import write_duke
from tests.support.desk import Desk
from tests.support.site import Site
from tests.support.ward import Ward
from worker.cli.main import app
from worker.db.engine import connect
from worker.db.migrate import upgrade
from worker.settings.model import Settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Run the longest tests first, so that no xdist worker is left to finish them alone."""
    longest = ("tests/loop/", "tests/worker/cli/test_commands.py")
    items.sort(key=lambda item: not item.nodeid.startswith(longest))


def pytest_collection_finish():
    """Freeze loaded objects, so that garbage collection does not rescan torch and the rest."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_logfinish():
    """Freeze what a test has loaded too, since each job of a worker ends with a collection."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Turn a skip into a failure when NO_SKIPS is set."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Hide the user's own settings, and run each test in its temporary folder."""
    for name in [name for name in os.environ if name.startswith("OCTOPACS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    # It would replace pytest's own exception and warning hooks.
    monkeypatch.setattr("worker.cli.options.redact_uncaught_errors", lambda: None)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


@pytest.fixture(scope="session")
def segmenter():
    return load_segmenter(SHIPPED_SEGMENTER)[0]


@pytest.fixture(scope="session")
def analyzer():
    """The shipped models, with network outputs cached, since tests share many B-scans."""
    made, seen = Analyzer(SHIPPED_SEGMENTER, SHIPPED_CLASSIFIER), {}
    run = made._segmenter.bands.run

    def once(bands):
        key = tuple((each.shape, hashlib.sha256(each.tobytes()).digest()) for each in bands)
        return seen.get(key) or seen.setdefault(key, run(bands))

    made._segmenter.bands.run = once
    return made


@pytest.fixture(scope="session")
def phantom():
    return make_phantom((25, 288, 256))


@pytest.fixture(scope="session")
def small_cube(phantom):
    """The phantom's central 3 mm, at a quarter of the cost."""
    raster = replace(phantom.volume.raster, lateral_mm=0.024609)  # as its DICOM file has it
    return replace(phantom.volume, bscans=phantom.volume.bscans[6:19, :, 64:192], raster=raster)


@pytest.fixture(scope="session")
def analysis(analyzer, phantom):
    return analyzer.analyze(phantom.volume)


@pytest.fixture(scope="session")
def small_analysis(analyzer, small_cube):
    return analyzer.analyze(small_cube)


@pytest.fixture
def stub_pages(monkeypatch):
    """Replace the slow PDF rendering, which has its own tests, with the eyes' letters."""
    monkeypatch.setattr(
        "worker.pipeline.visit_reports.render_report",
        lambda _, contents, __: (
            " ".join(e.acquisition.eye for e in contents.scans if e.pictures).ljust(4).encode()
        ),
    )


@pytest.fixture
def small_site(service_settings, database, small_analysis, stub_pages):
    """A Site whose findings omit most layers, since an SR of a hundred values is slow to build."""
    um = small_analysis.findings.thickness_um
    few = {"thickness_um": {name: um[name] for name in ("total", "GCIPL")}, "volume_mm3": None}
    findings = small_analysis.findings.model_copy(update=few | {"fluid_zones_nl": None})
    return Site(service_settings, database, replace(small_analysis, findings=findings))


@pytest.fixture
def ward(service_settings, database, small_analysis, stub_pages, monkeypatch):
    return Ward(service_settings, database, small_analysis, monkeypatch)


@pytest.fixture
def open_desk(configure, database, analyzer, stub_pages):
    with ExitStack() as stack:
        yield lambda review="none": Desk(
            configure(routes=[{"name": "all", "review": review}]), database, analyzer, stack
        )


@pytest.fixture
def exam(small_cube):
    """A factory for the small cube as a DICOM object, with the given eye and attributes."""

    def exam(eye="R", **attributes):
        made = build_tomogram(replace(small_cube, eye=Eye(eye)))
        made.update({"StudyDate": "20260105"} | attributes)
        return made

    return exam


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def configure(service_settings):
    """A factory for the test's settings with some keys overridden."""

    def configure(**changes):
        return Settings(**dict(service_settings) | changes)

    return configure


@pytest.fixture
def command(service_settings, database, tmp_path):
    """Run a command on the test's service, in this process. Return what it printed."""
    config, (pacs,) = tmp_path / "octopacs.toml", service_settings.destinations
    config.write_text(f"""data_dir = "{service_settings.data_dir}"
database_url = "{service_settings.database}"
listener = {{port = {peers.free_port()}, min_free_mb = 0}}
[[destinations]]
name = "pacs"
ae_title = "PACS"
host = "127.0.0.1"
port = {pacs.port}
""")

    def command(*arguments, exits=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == exits, done.output
        return done.output

    return command


@pytest.fixture(scope="session")
def wide_phantom():
    """A phantom at the network's own pixel size."""
    return make_phantom((3, 256, 556))


@pytest.fixture(scope="session")
def duke_folder(tmp_path_factory, wide_phantom):
    return write_duke(tmp_path_factory.mktemp("duke"), wide_phantom)


@pytest.fixture(scope="session")
def postgres():
    with peers.Postgres() as server:
        yield server.new_database


@pytest.fixture
def orthanc(tmp_path):
    with peers.Orthanc(tmp_path / "orthanc") as server:
        yield server


@pytest.fixture(scope="session")
def migrated():
    """A cache of one migrated database per backend. Copying is far quicker than migrating."""
    return {}


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, migrated, tmp_path, tmp_path_factory):
    """A new database on each backend: migrated if the test uses `database`, otherwise empty."""

    def new(folder, like=None):
        if request.param == "postgresql":
            return request.getfixturevalue("postgres")(like)
        if like:
            shutil.copyfile(make_url(like).database, folder / "test.sqlite")
        return f"sqlite:///{folder}/test.sqlite"

    if "database" not in request.fixturenames:
        return new(tmp_path)
    if request.param not in migrated:
        migrated[request.param] = new(tmp_path_factory.mktemp("migrated"))
        upgrade(make_url(migrated[request.param]))
    return new(tmp_path, migrated[request.param])


@pytest.fixture
def service_settings(database_url, tmp_path):
    pacs = {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": peers.free_port()}
    return Settings(
        data_dir=tmp_path / "data",
        database_url=database_url,
        destinations=[pacs],
        listener={"min_free_mb": 0},
        console={"port": peers.free_port()},
    )


@pytest.fixture
def database(service_settings):
    sessions = connect(service_settings.database)
    yield sessions
    sessions.kw["bind"].dispose()
