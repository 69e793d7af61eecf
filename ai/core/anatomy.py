"""The names of what is segmented."""

from enum import StrEnum


class Eye(StrEnum):
    RIGHT = "R"
    LEFT = "L"


class Layer(StrEnum):
    """Top down. Layer k lies between surfaces k and k + 1."""

    RNFL = "RNFL"
    GCIPL = "GCIPL"
    INL = "INL"
    OPL = "OPL"
    ONL = "ONL"
    ISE = "ISE"
    OS_RPE = "OS-RPE"


class Fluid(StrEnum):
    IRF = "IRF"
    SRF = "SRF"
    PED = "PED"


SURFACES = ("ILM", "RNFL/GCL", "IPL/INL", "INL/OPL", "OPL/ONL", "ISM/ISE", "ISE/OS", "BM")
ILM, RNFL_GCL, IPL_INL, INL_OPL, OPL_ONL, ISM_ISE, ISE_OS, BM = range(len(SURFACES))

# The network's two groups of classes: vitreous, the layers, choroid; and dry, then each fluid.
REGIONS = len(SURFACES) + 1
FLUID_CLASSES = len(Fluid) + 1

# Label n + 1 of a label volume is SEGMENTS[n]; 0 is outside the retina.
SEGMENTS: tuple[Layer | Fluid, ...] = (*Layer, *Fluid)
