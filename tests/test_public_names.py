"""Names that users' scripts and stored rows hold. Renaming a function must not change one."""

from pathlib import Path

from typer.main import get_command

from ai.core import codes
from worker.cli.main import app
from worker.console.app import make_app
from worker.core import enums
from worker.settings.model import Settings
from worker.trail.actions import Action, Via

NAMES = Path(__file__).with_name("public_names.txt")


def commands(command, path="octopacs"):
    options = sorted(name for each in command.params for name in each.opts if name[0] == "-")
    yield f"command {path}"
    yield from (f"option {path} {name}" for name in options)
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{path} {name}")


def public_names(settings):
    yield from commands(get_command(app))
    for path, methods in make_app(settings, None).openapi()["paths"].items():
        yield from (f"route {k.upper()} {path} {v['operationId']}" for k, v in methods.items())
    kinds = {"action": Action, "via": Via, "state": enums.ScanState, "object": enums.ObjectKind}
    kinds |= {
        "reason": codes.ReasonCode,
        "quality": codes.QualityCode,
        "caution": codes.CautionCode,
        "visit": codes.VisitCode,
    }
    yield from (f"{kind} {each}" for kind, values in kinds.items() for each in values)


def test_the_public_names_are_those_on_the_list(tmp_path):
    """Add new names to public_names.txt. Removing one breaks users' scripts."""
    assert sorted(public_names(Settings(data_dir=tmp_path))) == NAMES.read_text().splitlines()
