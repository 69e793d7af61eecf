"""Render the Jinja templates. Every value is escaped, and none is ever marked as safe."""

import re
from datetime import datetime

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from ai.core.findings import MS_CAVEAT, RESEARCH_USE, WET_NL, WITHHELD_BECAUSE, number, zone_text
from dicom_io.core.product import VERSION
from dicom_io.reading.header import as_date
from dicom_io.reading.names import format_name
from worker.audit.formats import printable
from worker.audit.records import format_time
from worker.console.caching import STATIC_URL
from worker.console.timeline import KIND_LABELS
from worker.rendering.notes import scan_facts, time_text


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "—"
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _with_micro_sign(text: str) -> str:
    return re.sub(r"(?<=\d) um\b", " µm", text)


def _in_utc(time: datetime) -> str:
    return f"{time:%F %T} UTC"


_TEMPLATES = Environment(
    loader=PackageLoader("worker.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "scan_facts": scan_facts,
    "KIND_LABELS": KIND_LABELS,
    "MS_CAVEAT": MS_CAVEAT,
    "NOTICE": f"A result is automated unless it is marked as signed. {RESEARCH_USE}",
    "STATIC": STATIC_URL,
    "VERSION": VERSION,
    "WET_NL": WET_NL,
    "WITHHELD_BECAUSE": WITHHELD_BECAUSE,
}
_TEMPLATES.filters |= {
    "day": as_date,
    "duration": _duration,
    "in_utc": _in_utc,
    "name": lambda name: "=".join(format_name(name)) or "No name given",
    "number": number,
    "printable": printable,
    "time_text": time_text,
    "units": _with_micro_sign,
    "words": zone_text,
    "written": format_time,
}


def compile_templates() -> None:
    """Compile every template now, so that no page's first visitor waits for that."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def render(request: Request, name: str, status: int = 200, **values: object) -> Response:
    """Render the template `name` as an HTML response, with the signed-in user if there is one."""
    user = getattr(request.state, "user", None)
    template = _TEMPLATES.get_template(f"{name}.html")
    return HTMLResponse(template.render(user=user, page=name, **values), status)
