"""The manual's links lead somewhere, and it names every setting."""

import re
from pathlib import Path

import pytest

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
