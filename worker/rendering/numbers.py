"""Draw the report's key numbers and its table of fluid volumes."""

from typing import Any

from ai.core.anatomy import Fluid, Layer
from ai.core.findings import TOTAL, Findings, number, zone_text
from ai.measure.zones import CIRCLES
from worker.rendering.layout import FAINT, Box

KEY_HEIGHT, FLUID_HEIGHT = 0.5, 0.72
FLUID_NAMES = {
    Fluid.IRF: "Intraretinal fluid",
    Fluid.SRF: "Subretinal fluid",
    Fluid.PED: "RPE elevation",
}
_LINE = 0.16


def draw_key_numbers(box: Box, findings: Findings, on_page: list[Findings]) -> None:
    """Write the central subfield, GCIPL and volume. `on_page` holds every eye on the page."""
    assert findings.thickness_um is not None
    um, mm3 = findings.thickness_um, (findings.volume_mm3 or {}).get(TOTAL, {})
    # Volumes shown side by side must use the same circle: 6 mm if every eye has it, else 3 mm.
    has_6mm = all((each.volume_mm3 or {}).get(TOTAL, {}).get("within_6mm") for each in on_page)
    circle = "within_6mm" if has_6mm else "within_3mm"
    values = {
        "Central subfield": number(um[TOTAL]["center"], 1, "µm"),
        "GCIPL annulus": number(um[Layer.GCIPL]["annulus"], 1, "µm"),
        f"Volume {zone_text(circle)}": number(mm3.get(circle), 2, "mm³"),
    }
    for cell, (name, value) in zip(box.columns(len(values)), values.items(), strict=True):
        cell.write(value, 13, weight="bold")
        cell.write(name, 7.5, down=0.25, color=FAINT)


def draw_fluid(box: Box, findings: Findings) -> None:
    """Draw the table of fluid volumes by circle. In a wet eye, nonzero IRF and SRF are bold."""
    assert findings.fluid_nl is not None
    head, *lines = box.rows([_LINE] * (len(Fluid) + 1))
    head.write("nL, within", 7.5, color=FAINT)
    titles = [zone_text(circle).removeprefix("within ") for circle in CIRCLES]
    _cells(head, [*titles, "the scan"], 7.5, color=FAINT)
    for line, (fluid, name) in zip(lines, FLUID_NAMES.items(), strict=True):
        nl, circles = findings.fluid_nl[fluid], (findings.fluid_zones_nl or {}).get(fluid, {})
        weight = "bold" if fluid != Fluid.PED and nl and findings.wet else "normal"
        line.rule()
        line.write(name, 8.5, weight=weight)
        _cells(line, [*(number(circles.get(c)) for c in CIRCLES), number(nl)], 8.5, weight=weight)


def _cells(line: Box, texts: list[str], size: float, **style: Any) -> None:
    """Write right-aligned cells across a table row, after its label."""
    for cell, text in zip(line.inset(left=1.2).columns(len(texts)), texts, strict=True):
        cell.write(text, size, ha="right", **style)
