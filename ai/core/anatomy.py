"""The names of the retinal layers, surfaces and fluids that are segmented."""

from enum import StrEnum


class Eye(StrEnum):
    """Laterality, with DICOM's values."""

    RIGHT = "R"
    LEFT = "L"


class Layer(StrEnum):
    """The retinal layers, from the top down. Layer k lies between surfaces k and k + 1."""

    RNFL = "RNFL"
    GCIPL = "GCIPL"
    INL = "INL"
    OPL = "OPL"
    ONL = "ONL"
    ISE = "ISE"
    OS_RPE = "OS-RPE"


class Fluid(StrEnum):
    """Intraretinal fluid, subretinal fluid and pigment epithelial detachment."""

    IRF = "IRF"
    SRF = "SRF"
    PED = "PED"


SURFACES = ("ILM", "RNFL/GCL", "IPL/INL", "INL/OPL", "OPL/ONL", "ISM/ISE", "ISE/OS", "BM")
ILM, RNFL_GCL, IPL_INL, INL_OPL, OPL_ONL, ISM_ISE, ISE_OS, BM = range(len(SURFACES))

# The network's class counts. Regions: vitreous, each layer, choroid. Fluid: dry, each fluid.
REGIONS = len(SURFACES) + 1
FLUID_CLASSES = len(Fluid) + 1

# Label n + 1 of a label volume is SEGMENTS[n]; 0 is outside the retina.
SEGMENTS: tuple[Layer | Fluid, ...] = (*Layer, *Fluid)
