"""The manual agrees with the code: its links, index, settings, commands, codes and paths."""

import re
from pathlib import Path

import pytest

from ai.core.codes import CautionCode, QualityCode, ReasonCode, VisitCode
from tests import command_reference
from worker.settings.model import Settings
from worker.settings.peers import DicomDestination, WebDestination

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_in_the_docs_resolves(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_each_setting_is_documented():
    schema, text = Settings.model_json_schema(), (ROOT / "docs/settings.md").read_text()
    text += (ROOT / "docs/console.md").read_text()
    destinations = (each.model_json_schema() for each in (DicomDestination, WebDestination))
    keys = {
        key
        for part in (schema, *schema["$defs"].values(), *destinations)
        for key in part.get("properties", ())
    }
    assert {key for key in keys if not re.search(rf"(`|\.|\[|\n){key}\b", text)} == set()


def test_the_command_reference_is_up_to_date():
    """After a change to the command line, run `python -m tests.command_reference`."""
    assert command_reference.PAGE.read_text() == command_reference.render()


@pytest.mark.parametrize(
    ("heading", "codes"),
    [
        ("Reasons", ReasonCode),
        ("Quality problems", QualityCode),
        ("Cautions", CautionCode),
        ("Visits that are not compared", VisitCode),
    ],
)
def test_each_code_is_documented(heading, codes):
    text = (ROOT / "docs/codes.md").read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    assert sorted(re.findall(r"(?m)^\| `(\w+)` \|", section)) == sorted(codes)


def test_the_index_links_each_page():
    linked = re.findall(r"\]\(([^)#]+)", (ROOT / "docs/README.md").read_text())
    assert {page.name for page in ROOT.glob("docs/*.md")} - set(linked) == {"README.md"}


def test_the_architecture_page_names_each_folder_and_only_paths_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    tops = "ai|dicom_io|worker|migrations|tests|benchmarks|deploy"
    named = {ROOT / path for path in re.findall(rf"`((?:{tops})/[^`]*)`", text)}
    folders = {
        marker.parent
        for package in ("ai", "dicom_io", "worker")
        for marker in ROOT.glob(f"{package}/*/__init__.py")
    }
    assert {path for path in named if not path.exists()} == set()
    assert folders - named == set()
