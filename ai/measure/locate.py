"""Segment a raster, check it and place it about its fovea. The service and `ms fit` share this."""

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import ILM, IPL_INL, RNFL_GCL
from ai.measure.fovea import find_fovea
from ai.measure.maps import FovealFrame
from ai.measure.retina import Retina
from ai.quality.ascans import check_bscans, fluid_readable
from ai.quality.gaps import gap_problems
from ai.quality.layers import layer_problems
from ai.quality.motion import motion_problems
from ai.quality.placement import placement_problems, why_no_fovea
from ai.quality.problems import PoorScanError
from ai.segmentation.result import Segmentation
from ai.segmentation.segmenter import Segmenter
from ai.volume import Raster, Volume

# A wide scan takes in the optic disc. The layers end there, and its hollows can pass for fluid.
_DISC_FROM_MM, _DISC_HALF_HEIGHT_MM = 3.1, 2.0


def find_retina(volume: Volume, segmenter: Segmenter) -> Retina:
    """Raise PoorScanError where no measurement could be trusted."""
    spacing = volume.raster.axial_mm, volume.raster.lateral_mm
    found = segmenter.segment(volume.bscans, *spacing)
    readable = check_bscans(volume.bscans, found, segmenter, *spacing)
    return place_retina(found, readable, volume.raster)


def place_retina(found: Segmentation, readable: NDArray[np.bool_], raster: Raster) -> Retina:
    for_fluid = fluid_readable(found, raster.axial_mm, raster.lateral_mm)
    unplaced = Retina(found, readable, for_fluid, FovealFrame(raster, 0, 0))
    rnfl, gcipl = unplaced.thickness(ILM, RNFL_GCL), unplaced.thickness(RNFL_GCL, IPL_INL)
    frame = find_fovea(rnfl, gcipl, raster)
    if frame is None:
        raise why_no_fovea(rnfl, gcipl, raster)
    x, y = frame.positions(readable.shape)
    near_disc = (x > _DISC_FROM_MM) & (abs(y) < _DISC_HALF_HEIGHT_MM)
    retina = Retina(found, readable & ~near_disc, for_fluid & ~near_disc, frame)
    if problems := [
        *gap_problems(retina, near_disc),
        *placement_problems(retina),
        *motion_problems(retina),
        *layer_problems(retina),
    ]:
        raise PoorScanError(*problems)
    return retina
