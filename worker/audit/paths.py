"""Where each measured value is in a result's JSON, and in the table of measurements."""

from functools import cache

from ai.core.anatomy import Fluid, Layer
from ai.core.findings import TOTAL
from ai.core.ring import GLOBAL, PRNFL, SECTORS


@cache
def measured_paths() -> dict[str, dict[str, str]]:
    """Map the JSON path of each thickness and volume to the key of its `Measurement` row."""
    from ai.measure.thickness import VOLUME_CIRCLES, zone_names
    from ai.measure.zones import CIRCLES

    names = {
        f"{group}.{structure}.{zone}": {"quantity": quantity, "structure": structure, "zone": zone}
        for group, quantity, structures, zones in (
            *(("thickness_um", "thickness", [e], zone_names(e)) for e in (TOTAL, *Layer)),
            ("thickness_um", "thickness", [PRNFL], [GLOBAL, *SECTORS]),
            ("volume_mm3", "volume", [TOTAL, *Layer], [*VOLUME_CIRCLES]),
            ("fluid_zones_nl", "volume", [*Fluid], [*CIRCLES]),
        )
        for structure in structures
        for zone in zones
    }
    for fluid in Fluid:
        names[f"fluid_nl.{fluid}"] = {"quantity": "volume", "structure": fluid, "zone": "scan"}
    return names
