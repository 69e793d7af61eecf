"""Fluid volumes, and the one definition of a wet eye."""

import numpy as np

from ai.anatomy import Fluid
from ai.measure.retina import Retina

WET_NL = 5.0  # of IRF and SRF together; a raised RPE alone is not wet


def fluid_volumes(retina: Retina) -> dict[str, float]:
    """In nL, over every readable A-scan: the same voxels that the SEG shows."""
    raster = retina.frame.raster
    voxel_nl = raster.between_mm * raster.axial_mm * raster.lateral_mm * 1000
    labels = retina.segmentation.fluid * retina.readable[:, None]
    return {
        fluid.value: round(int(np.count_nonzero(labels == label)) * voxel_nl, 1)
        for label, fluid in enumerate(Fluid, 1)
    }


def is_wet(volumes_nl: dict[str, float]) -> bool:
    return volumes_nl[Fluid.IRF] + volumes_nl[Fluid.SRF] >= WET_NL
