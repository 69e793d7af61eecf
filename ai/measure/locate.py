"""Segment a raster, check it and place it about its fovea. The service and `ms fit` share this."""

from ai.anatomy import ILM, IPL_INL, RNFL_GCL
from ai.measure import quality
from ai.measure.fovea import find_fovea
from ai.measure.maps import FovealFrame
from ai.measure.retina import Retina
from ai.segmentation.segmenter import Segmenter
from ai.volume import Volume

# A wide scan takes in the optic disc. The layers end there, and its hollows can pass for fluid.
_DISC_FROM_MM, _DISC_HALF_HEIGHT_MM = 3.1, 2.0


def find_retina(volume: Volume, segmenter: Segmenter) -> Retina:
    """Raise quality.PoorScanError where no measurement could be trusted."""
    raster = volume.raster
    spacing = raster.axial_mm, raster.lateral_mm
    found = segmenter.segment(volume.bscans, *spacing)
    readable = quality.check_bscans(volume.bscans, found, segmenter, *spacing)
    for_fluid = quality.fluid_readable(found, *spacing)
    unplaced = Retina(found, readable, for_fluid, FovealFrame(raster, 0, 0))
    rnfl, gcipl = unplaced.thickness(ILM, RNFL_GCL), unplaced.thickness(RNFL_GCL, IPL_INL)
    frame = find_fovea(rnfl, gcipl, raster)
    if frame is None:
        raise quality.PoorScanError(
            "No fovea was found. The scan may be off centre, or show the optic disc."
        )
    quality.check_macula(readable, frame)
    x, y = frame.positions(readable.shape)
    near_disc = (x > _DISC_FROM_MM) & (abs(y) < _DISC_HALF_HEIGHT_MM)
    return Retina(found, readable & ~near_disc, for_fluid & ~near_disc, frame)
