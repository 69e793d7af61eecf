"""Print findings and inter-eye comparisons to the terminal."""

from rich.console import Console
from rich.table import Column, Table

from ai.comparison.inter_eye import InterEyeDiff
from ai.core.anatomy import Layer
from ai.core.findings import MS_CAVEAT, TOTAL, WITHHELD_BECAUSE, Findings, number, zone_text


def print_findings(title: str, findings: Findings) -> None:
    eye = f", {findings.eye.name.lower()} eye" if findings.eye else ""
    print(f"\n{title}{eye}: {findings.outcome}. {findings.reason or 'Quality passed.'}")
    if findings.thickness_um is None or findings.fluid_nl is None:
        return
    layers = findings.thickness_um
    columns = (Column(name, justify="right") for name in layers)
    table = Table("Thickness, um", *columns, box=None, pad_edge=False)
    for zone in [*layers[TOTAL], "annulus"]:
        cells = (number(zones[zone]) if zone in zones else "" for zones in layers.values())
        table.add_row(zone_text(zone), *cells)
    Console(width=100).print(table)
    if None in (*layers[TOTAL].values(), layers[Layer.GCIPL]["annulus"]):
        print(f"n/a: the zone is {WITHHELD_BECAUSE}.")
    if findings.volume_mm3:
        print(f"Retinal volume, mm3: {_by_circle(findings.volume_mm3[TOTAL], 2)}.")
    for name, nl in findings.fluid_nl.items():
        circles = (findings.fluid_zones_nl or {}).get(name)
        within = f", {_by_circle(circles, 1)}" if circles else ""
        print(f"{name}, nL: {number(nl)} in the scan{within}.")
    print("PED is any RPE elevation, drusen included.")
    if follow_up := findings.follow_up():
        print(*follow_up)
    ms = findings.ms
    print(f"{ms.layer} thinning pattern: {ms.outcome.words}. {ms.reason or ''}")
    if ms.score is not None:
        print(
            f"  Research score {ms.score:+.2f}, decision threshold 0.",
            f"Region: {ms.region}.",
            ms.accuracy,
            MS_CAVEAT,
            sep="\n  ",
        )
    print(*findings.cautions, findings.notice, sep="\n")


def print_comparison(title: str, pair: InterEyeDiff) -> None:
    print(f"\n{title}, both eyes: {pair.text}", *pair.cautions, pair.notice, sep="\n")


def _by_circle(values: dict[str, float | None], digits: int) -> str:
    return ", ".join(f"{number(v, digits)} {zone_text(zone)}" for zone, v in values.items())
