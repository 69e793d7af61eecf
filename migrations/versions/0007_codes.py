"""Codes beside stored sentences, and each result's geometry as a record in place of a sentence."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

audit = import_module("migrations.versions.0006_audit")

# Each code, and a pattern for the sentences that were stored for it. The first match counts.
REASONS = {
    "poor_quality": "^The scan failed quality",
    "analysis_error": r"^(\d+ attempts failed|Unexpected |A file could not|The worker was)",
    "uid_conflict": "has the SOP Instance UID of scan",
    "after_backup": "came after the backup",
    "not_requested": "asks for no analysis",
    "own_result": "routed back",
    "scrambled": "scrambled form",
    "angiography": "OCT angiography",
    "not_tomography": "Only Ophthalmic Tomography Image Storage",
    "optic_disc": "the optic disc",
    "anterior_segment": "front of the eye",
    "single_bscan": "is a single line",
    "not_a_raster": "(radial|circle) scan|so they are not a cube",
    "uneven_raster": "not evenly spaced",
    "split_cube": "is one part of a",
    "cube_too_small": "must cover",
    "cube_too_sparse": "cube must be at most",
    "damaged": "truncated or damaged|is not DICOM|is not a whole",
    "too_large": "than the limit of",
    "invalid_header": "^The scan (lacks|needs one)|Number of Frames|no SOP Class UID|not greyscale",
    "undecodable": "cannot be decoded",
    "invalid_pixel_spacing": r"\(0028,0030\)|pixel spacing is not plausible",
    "laterality_missing": "does not say which eye",
    "laterality_conflict": "marked (both right and left|as different eyes)",
    "geometry_missing": "only distance given|not say where|leaves open|lack their frame location",
    "geometry_conflict": "are said to be|disagree on which|mm wide by|header gives|do not agree",
    "localizer_deleted": "localizer came earlier",
}
PROBLEMS = {
    "upside_down": "upside down",
    "no_retina": "No retina could be read",
    "weak_signal": "signal is too weak",
    "blink": "^A band ",
    "fovea_hidden": "the fovea may lie there",
    "fluid_hidden": "volume would be too low",
    "unreadable_area": "could not be read",
    "no_fovea": "No fovea was found",
    "off_center": "off centre",
    "tilt": "is tilted",
    "motion": "eye moved",
    "implausible_layers": "implausibly",
}
CAUTIONS = {
    "may_be_wet": "^There may be fluid",
    "partly_unreadable": "^The volumes leave out",
    "signal_unknown": "^The signal could not be judged",
    "device_not_validated": "not validated",
    "direction_unknown": "which end is superior",
    "lossy_compression": "lossy compression",
    "replaces_earlier": "was analysed before",
    "earlier_rejected": "^Disregard the earlier",
    "change_withdrawn": "is taken back",
}
READING = re.compile(r"([RL]), (\S+) mm, (-?\d+) degrees, up (\w+), mirrored (\w+), first (\d+)")
JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.add_column("scans", sa.Column("reason_code", sa.Text()))
    op.add_column("results", sa.Column("geometry", JSON))
    rewrite("scans", scan_codes, state=sa.Text(), reason=sa.Text(), reason_code=sa.Text())
    rewrite("results", result_codes, findings=JSON, reading=sa.Text(), geometry=JSON)
    op.drop_column("results", "reading")
    in_findings = {
        "reason_code": ["reason_code"],
        "quality_codes": ["quality", "codes"],
        "caution_codes": ["caution_codes"],
    }
    add_to_view("scans", ["s.reason_code"])
    add_to_view(
        "results", [f"{audit.text_in('r.findings', *at)} AS {k}" for k, at in in_findings.items()]
    )


def code_of(sentence: str, patterns: dict[str, str]) -> str:
    return next((code for code, each in patterns.items() if re.search(each, sentence)), "other")


def scan_codes(row: sa.Row[Any]) -> dict[str, object]:
    if row.state in ("withdrawn", "erased"):  # whose reason an administrator may have typed
        return {"reason_code": row.state}
    if row.state in ("queued", "running"):  # whose only reason is that an attempt failed
        return {"reason_code": row.reason and "analysis_error"}
    return {"reason_code": row.reason and code_of(row.reason, REASONS)}


def result_codes(row: sa.Row[Any]) -> dict[str, object]:
    findings, geometry = dict(row.findings), None
    if reason := findings.get("reason"):
        findings["reason_code"] = code_of(reason, REASONS)
    if "quality" in findings:
        codes = [code_of(each, PROBLEMS) for each in findings["quality"].get("problems", [])]
        findings["quality"] = findings["quality"] | {"codes": codes}
    if "cautions" in findings:
        findings["caution_codes"] = [code_of(each, CAUTIONS) for each in findings["cautions"]]
    if found := READING.fullmatch(row.reading or ""):
        geometry = {
            "eye": found[1],
            "between_mm": float(found[2]),
            "angle_deg": int(found[3]),
            "knows_up": found[4] == "True",
            "mirrored": found[5] == "True",
            "first_frame": int(found[6]),
        }
    elif row.reading:
        geometry = {"error": code_of(row.reading, REASONS)}
    return {"findings": findings, "geometry": geometry}


def rewrite(name: str, values: Callable[[sa.Row[Any]], dict[str, object]], **types: Any) -> None:
    """Update every row of a table, page by page, with the values that are made from it."""
    table = sa.table(name, sa.column("id"), *(sa.column(*each) for each in types.items()))
    connection, after = op.get_bind(), 0
    paged = sa.select(table).order_by(table.c.id).limit(audit.PAGE)
    while page := connection.execute(paged.where(table.c.id > after)).all():
        changes = [values(row) | {"which": row.id} for row in page]
        connection.execute(table.update().where(table.c.id == sa.bindparam("which")), changes)
        after = page[-1].id


def add_to_view(name: str, columns: list[str]) -> None:
    """PostgreSQL replaces the view in place, which keeps what a site has granted on it."""
    query = audit.views()[name].replace(" FROM ", f", {', '.join(columns)} FROM ", 1)
    if audit.is_sqlite():
        op.execute(f"DROP VIEW audit_{name}")
    op.execute(f"CREATE {'' if audit.is_sqlite() else 'OR REPLACE '}VIEW audit_{name} AS {query}")
