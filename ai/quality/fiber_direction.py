"""Check the stated eye and scan direction against the nerve fibre layer.

The fibres run to the optic disc, so the layer thickens towards the nasal side. It is thinnest on
the temporal side, at the raphe, in health and in disease. Only a thick layer on the stated
temporal side counts against the header, so atrophy alone cannot fail a scan.
"""

from collections.abc import Iterator

import numpy as np

from ai.core.anatomy import Eye
from ai.core.codes import QualityCode, QualityProblem
from ai.measure.maps import FovealFrame, Map
from ai.measure.zones import QUADRANTS

# Nearer the fovea the sides are alike, and a 3 mm cube reaches too few of these to be judged.
_RADII_MM = np.arange(1.4, 2.85, 0.1)
_MIN_RADII = 6
_WEDGE_DEG = np.arange(-20, 21, 2)
MIN_THICK_UM = 30  # a temporal side has about 20
MAX_RAPHE_UM = 32  # where the thinnest side has more, a membrane or oedema has thickened it
MIN_RATIO = 1.5  # of a thick side to the raphe
MIN_GROWTH = 1.1  # outwards, towards the disc; a membrane or a swelling does not grow so
_OPPOSITE = {"nasal": "temporal", "superior": "inferior", "inferior": "superior"}
_NAMES = {Eye.RIGHT: "right", Eye.LEFT: "left"}


def direction_problems(rnfl: Map, pit: FovealFrame, eye: Eye) -> Iterator[QualityProblem]:
    """Yield a problem if the raphe clearly lies on another side than the stated temporal one."""
    profiles = side_profiles(rnfl, pit)
    um = {side: outer_um(each) for side, each in profiles.items()}
    raphe = min(um, key=um.__getitem__, default="temporal")
    if raphe == "temporal" or um[raphe] > MAX_RAPHE_UM:
        return
    disc = _OPPOSITE[raphe]
    # Glaucoma thins the superior or the inferior side. So for a turn, the three other sides must
    # be thick, and the supposed side of the disc must grow the most.
    thick = {disc} if raphe == "nasal" else set(QUADRANTS) - {raphe}
    if any(um.get(side, 0) < max(MIN_THICK_UM, MIN_RATIO * um[raphe]) for side in thick):
        return
    if _growth(profiles[disc]) < max(MIN_GROWTH, *(_growth(profiles[side]) for side in thick)):
        return
    if raphe == "nasal":
        (other,) = set(Eye) - {eye}
        yield QualityProblem(
            QualityCode.WRONG_EYE,
            f"The scan is labelled as a {_NAMES[eye]} eye, but its anatomy is that of a "
            f"{_NAMES[other]} eye: the nerve fibre layer is thicker on the side that would be "
            "temporal. The label is wrong, or the B-scans are mirrored.",
        )
    else:
        yield QualityProblem(
            QualityCode.WRONG_DIRECTION,
            "The B-scans do not run in the stated direction: by the nerve fibre layer, the "
            "retina is turned by a quarter. Check the device's export.",
        )


def side_profiles(rnfl: Map, pit: FovealFrame) -> dict[str, Map]:
    """The median thickness at each radius, for each stated side that is scanned far enough."""
    profiles = {}
    for side, middle in QUADRANTS.items():
        angles = np.radians(middle + _WEDGE_DEG)
        x, y = np.outer(_RADII_MM, np.cos(angles)), np.outer(_RADII_MM, np.sin(angles))
        arcs = pit.sample(rnfl, x, y)
        arcs = arcs[np.isfinite(arcs).mean(1) >= 0.25]  # a strip holds this much of each arc
        if len(arcs) >= _MIN_RADII:
            profiles[side] = np.nanmedian(arcs, 1)
    return profiles


def outer_um(profile: Map) -> float:
    """The median thickness of a profile's outer half, where the sides differ most."""
    return float(np.median(profile[len(profile) // 2 :]))


def _growth(profile: Map) -> float:
    """The thickness of a profile's outer third, over that of its inner third."""
    third = len(profile) // 3
    return float(profile[-third:].mean() / max(1, profile[:third].mean()))
