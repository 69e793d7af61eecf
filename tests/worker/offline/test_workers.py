"""The worker processes of `analyze`: a crash, the time limit, and an error that ends the run."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ai.core.errors import UserError
from worker.offline.run_folder import RunFolder
from worker.offline.workers import Worker, run_chains

# A worker imports this in place of torch, and so starts quickly. It replaces the analysis too.
STAND_IN = """
import os, signal, sys
from types import SimpleNamespace
from ai.core.errors import UserError

def run_job(job):
    if job.key == "crashes":
        os._exit(1)
    if job.key == "hangs":
        signal.pause()
    if job.key == "refuses":
        raise UserError("No such model.")
    os.kill(os.getpid(), signal.SIGINT)
    open(job.key, "w").close()

get_num_threads, set_num_threads = int, abs
sys.modules["worker.offline.scan_job"] = SimpleNamespace(run_job=run_job)
"""


class Job(SimpleNamespace):
    """It reaches the worker without its folder, whose module is slow to import."""

    def __reduce__(self):
        return SimpleNamespace, (), {"key": self.key, "options": SimpleNamespace(time_limit_s=1)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    Path("torch.py").write_text(STAND_IN)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with (folder := RunFolder(tmp_path)).locked():
        yield folder


def jobs(folder, keys):
    options = SimpleNamespace(time_limit_s=1)
    return (Job(key=key, folder=folder, options=options) for key in keys.split())


def test_a_job_that_crashes_or_hangs_fails_only_its_own_scan(folder):
    chains = [jobs(folder, keys) for keys in ("hangs a", "b crashes c", "", "d")]
    done = [job.key for job in run_chains(chains, 2, Worker())]
    assert sorted(done) == ["a", "b", "c", "crashes", "d", "hangs"]
    assert {path.name for path in Path().glob("?")} == set("abcd")
    assert {path.stem for path in folder.state.glob("*.json")} == {"crashes", "hangs"}
    crashed, late = folder.record("crashes"), folder.record("hangs")
    assert "crashed" in crashed.findings.reason
    assert "time limit of 1 s" in late.findings.reason
    assert (crashed.is_final, late.is_final) == (False, False)


def test_a_fault_in_the_set_up_ends_the_run(folder):
    with pytest.raises(UserError, match="No such model"):
        list(run_chains([jobs(folder, "refuses a")], 1))
    assert not Path("a").exists()


def test_ctrl_c_while_a_job_is_handed_over_does_not_wait_for_that_job(folder):
    class Interrupted:
        def __reduce__(self):
            raise KeyboardInterrupt

    worker = Worker()
    worker.pipe.poll = lambda _: pytest.fail("The worker has no job, and would never answer.")
    with pytest.raises(KeyboardInterrupt):
        list(run_chains([iter([Interrupted()])], 1, worker))
    assert worker.pipe.closed
