"""The codes and segment colours in our objects. A code is private if no standard one is known."""

from dataclasses import dataclass

from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom.sr.coding import Code

from ai.core.anatomy import Eye, Fluid, Layer
from ai.core.findings import TOTAL, zone_text
from ai.core.ring import GLOBAL, PRNFL

_PRIVATE = "99OCTOPACS"


def private(value: str, meaning: str) -> Code:
    """Return a code in the private coding scheme of octopacs."""
    return Code(value, _PRIVATE, meaning)


def coding_schemes() -> list[CodingSchemeIdentificationItem]:
    """Return the Coding Scheme Identification Sequence that declares the private scheme."""
    return [CodingSchemeIdentificationItem(_PRIVATE, name="octopacs private codes")]


@dataclass(frozen=True)
class SegmentStyle:
    code: Code
    rgb: tuple[int, int, int]


SEGMENT_STYLES: dict[Layer | Fluid, SegmentStyle] = {
    Layer.RNFL: SegmentStyle(private("RNFL", "Retinal nerve fiber layer"), (230, 159, 0)),
    Layer.GCIPL: SegmentStyle(
        Code("131299", "DCM", "Ganglion cell and inner plexiform layers"), (0, 158, 115)
    ),
    Layer.INL: SegmentStyle(private("INL", "Inner nuclear layer"), (240, 228, 66)),
    Layer.OPL: SegmentStyle(private("OPL", "Outer plexiform layer"), (204, 121, 167)),
    Layer.ONL: SegmentStyle(private("ONL", "Outer nuclear layer and myoid zone"), (0, 114, 178)),
    Layer.ISE: SegmentStyle(private("ISE", "Inner segment ellipsoid"), (221, 221, 221)),
    Layer.OS_RPE: SegmentStyle(
        private("OS-RPE", "Outer segments and retinal pigment epithelium"), (153, 102, 51)
    ),
    Fluid.IRF: SegmentStyle(private("IRF", "Intraretinal fluid"), (255, 60, 0)),
    Fluid.SRF: SegmentStyle(private("SRF", "Subretinal fluid"), (86, 220, 255)),
    Fluid.PED: SegmentStyle(private("PED", "RPE elevation, drusen included"), (170, 70, 255)),
}

# Each of SURFACES has the colour of the layer below it, and Bruch's membrane is white.
SURFACE_COLORS = (*(SEGMENT_STYLES[layer].rgb for layer in Layer), (255, 255, 255))

ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
EYE = Code("81745001", "SCT", "Eye")
RETINA = Code("5665001", "SCT", "Retina")
LATERALITY = {Eye.RIGHT: Code("24028007", "SCT", "Right"), Eye.LEFT: Code("7771000", "SCT", "Left")}
BILATERAL = Code("51440002", "SCT", "Bilateral")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
TOMOGRAPHY = Code("OPT", "DCM", "Ophthalmic Tomography")
VOLUME = Code("118565006", "SCT", "Volume")
ELLIPTICAL_ANNULUS = Code("131304", "DCM", "Elliptical annulus sectors")
GARWAY_HEATH = Code("131305", "DCM", "Garway-Heath sectors")
COMMENT = Code("121106", "DCM", "Comment")

# The key measurements of eye care, TID 2120 to 2125.
RNFL_KEY = Code("131242", "DCM", "Circumpapillary Retinal Nerve Fiber Layer Key Measurements")
MACULAR_KEY = Code("131243", "DCM", "Macular Thickness Key Measurements")
GANGLION_CELL_KEY = Code("131244", "DCM", "Ganglion Cell Layer Key Measurements")
AVERAGE_MACULAR = Code("131255", "DCM", "Average macular thickness")
RNFL_SYMMETRY = Code("131273", "DCM", "Retinal nerve fiber layer symmetry")
ROI_WIDTH = Code("131274", "DCM", "Retinal ROI width")
ROI_HEIGHT = Code("131275", "DCM", "Retinal ROI height")
MINIMUM_GANGLION_CELL = Code("131289", "DCM", "Minimum ganglion cell thickness")
CENTER_POINT = Code("57108-3", "LN", "Macular grid.center point thickness")

# The surfaces of CID 4273, in the order of SURFACES.
SURFACE_TYPES = (
    Code("280677004", "SCT", "ILM - Internal limiting membrane"),
    Code("128289", "DCM", "Outer surface of RNFL"),
    Code("128291", "DCM", "Outer surface of IPL"),
    Code("128292", "DCM", "Outer surface of INL"),
    Code("128293", "DCM", "Outer surface of OPL"),
    Code("128320", "DCM", "Inner surface of the ellipsoid zone"),
    Code("128322", "DCM", "Outer surface of the ellipsoid zone"),
    Code("128300", "DCM", "Outer surface of Bruch's Membrane"),
)

MICROMETER = Code("um", "UCUM", "um")
MILLIMETER = Code("mm", "UCUM", "mm")
NANOLITER = Code("nL", "UCUM", "nL")
CUBIC_MILLIMETER = Code("mm3", "UCUM", "mm3")
MICROLITER = Code("uL", "UCUM", "uL")
PERCENT = Code("%", "UCUM", "%")
SCORE = Code("{score}", "UCUM", "score")  # OHIF would print UCUM's plain 1 after the number

# OHIF treats an SR with the standard title, 126000, as drawn annotations, and shows a blank pane.
REPORT_TITLE = private("REPORT", "Retinal OCT analysis")
KEY_NUMBERS = private("KEY", "Key numbers")
WITHDRAWN = private("WITHDRAWN", "Results withdrawn")
QUALITY = private("QUALITY", "Automated quality check")
WITHHELD = private("WITHHELD", "Not measured")
MS_REGION = private("MS-REGION", "Region that was scored")
MS_SCORE = private("MS-SCORE", "Research score (decision threshold 0)")
MS_ACCURACY = private("MS-ACCURACY", "Measured accuracy of the model")
CHANGE = private("CHANGE", "Change since earlier visits")
COMPARISON_TITLE = private("COMPARISON", "Retinal OCT comparison of both eyes")
INTER_EYE = private("INTER-EYE", "Inter-eye comparison")

_MACULAR_GRID_LOINC = {
    "center": "57109-1",
    "inner_superior": "57110-9",
    "inner_nasal": "57111-7",
    "inner_inferior": "57112-5",
    "inner_temporal": "57113-3",
    "outer_superior": "57114-1",
    "outer_nasal": "57115-8",
    "outer_inferior": "57116-6",
    "outer_temporal": "57117-4",
}
# DCM codes for ganglion cell thickness. Their measurement group names the layers and the annulus.
_ANNULUS_DCM = {
    "annulus": "131288",
    "annulus_superior": "131290",
    "annulus_superior_nasal": "131291",
    "annulus_inferior_nasal": "131293",
    "annulus_inferior": "131294",
    "annulus_inferior_temporal": "131295",
    "annulus_superior_temporal": "131297",
}
_RING_DCM = {
    GLOBAL: "131264",
    "temporal": "131267",
    "nasal": "131268",
    "nasal_superior": "131269",
    "nasal_inferior": "131270",
    "temporal_inferior": "131271",
    "temporal_superior": "131272",
}


def inter_eye(measure: str) -> tuple[Code, Code]:
    """Return the concept names for an inter-eye difference in µm, and in percent."""
    prefix = "IE-PRNFL" if measure == PRNFL else "INTER-EYE"
    name = f"Inter-eye difference in {measure}"
    return private(f"{prefix}-UM", name), private(f"{prefix}-PCT", f"{name}, of the thicker eye")


def pattern(layer: Layer) -> Code:
    """Return the concept name for the outcome of a layer's MS research score."""
    value = "MS-PATTERN" if layer == Layer.GCIPL else f"MS-{layer}"
    return private(value, f"{layer} thinning pattern")


def thickness(layer: str, zone: str) -> Code:
    """Return the concept name for a layer's mean thickness in a zone."""
    words = zone_text(zone)
    if layer == TOTAL:
        return Code(_MACULAR_GRID_LOINC[zone], "LN", f"Macular grid.{words} subfield thickness")
    if layer == PRNFL:
        part = "average" if zone == GLOBAL else f"{zone.replace('_', '-')} sector"
        return Code(_RING_DCM[zone], "DCM", f"RNFL {part} thickness")
    if zone in _ANNULUS_DCM:
        return Code(_ANNULUS_DCM[zone], "DCM", f"{layer} thickness, {words}")
    initials = "".join(word[:2] for word in zone.upper().split("_"))
    return private(f"{layer}.{initials}", f"{layer} thickness, {words}")


def volume(structure: str, circle: str) -> Code:
    """Return the concept name for a layer's or a fluid's volume within a circle."""
    if (structure, circle) == (TOTAL, "within_6mm"):
        return Code("57118-2", "LN", "Macular grid.total volume")
    name = "Retinal" if structure == TOTAL else structure
    value = f"{structure}.V{circle.removeprefix('within_')}".upper()
    return private(value, f"{name} volume {zone_text(circle)}")
