"""Segment a cube, locate its fovea and run every quality check, for the service and `ms fit`."""

from dataclasses import replace

import numpy as np

from ai.core.anatomy import ILM, IPL_INL, RNFL_GCL
from ai.core.errors import PoorScanError
from ai.core.findings import is_wet
from ai.core.volume import Raster, Volume
from ai.measure.fluid import fluid_volumes
from ai.measure.fovea import find_fovea
from ai.measure.maps import FovealFrame
from ai.measure.retina import Retina
from ai.quality.ascans import check_bscans
from ai.quality.gaps import gap_problems
from ai.quality.layers import layer_problems
from ai.quality.motion import motion_problems
from ai.quality.placement import no_fovea_error, placement_problems
from ai.segmentation.result import Readable, Segmentation
from ai.segmentation.segmenter import Segmenter

# A wide scan takes in the optic disc. The layers end there, and its hollows can pass for fluid.
_DISC_FROM_MM, _DISC_HALF_HEIGHT_MM = 3.1, 2.0


def find_retina(volume: Volume, segmenter: Segmenter) -> Retina:
    """Segment a volume and locate its fovea. Raise PoorScanError if it fails a quality check."""
    spacing = volume.raster.axial_mm, volume.raster.lateral_mm
    seg = segmenter.segment(volume.bscans, *spacing)
    readable = check_bscans(volume.bscans, seg, segmenter, *spacing)
    return place_retina(seg, readable, volume.raster)


def place_retina(seg: Segmentation, readable: Readable, raster: Raster) -> Retina:
    """Locate the fovea in a segmentation, and run the quality checks that need its position.

    Raise PoorScanError if there is no fovea, or with every check that fails.
    """
    # Layers that are too unsure to measure still show where the fovea is.
    unplaced = Retina(seg, replace(readable, layers=readable.total), FovealFrame(raster, 0, 0))
    rnfl, gcipl = unplaced.thickness(ILM, RNFL_GCL), unplaced.thickness(RNFL_GCL, IPL_INL)
    frame = find_fovea(rnfl, gcipl, raster)
    if frame is None:
        raise no_fovea_error(rnfl, gcipl, raster)
    x, y = frame.positions(readable.total.shape)
    near_disc = (x > _DISC_FROM_MM) & (abs(y) < _DISC_HALF_HEIGHT_MM)
    retina = Retina(seg, readable.without(near_disc), frame)
    if any(layer_problems(retina)) and is_wet(fluid_volumes(retina)):
        # Oedema explains implausible inner layers: withhold them, and still measure the total.
        no_layers = replace(retina.readable, layers=np.zeros_like(near_disc))
        retina = replace(retina, readable=no_layers)
    if problems := [
        *gap_problems(retina, near_disc),
        *placement_problems(retina),
        *motion_problems(retina),
        *layer_problems(retina),
    ]:
        raise PoorScanError(*problems)
    return retina
