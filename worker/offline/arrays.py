"""A measured scan's surfaces and thickness maps as NumPy arrays, each set with its geometry.

All are in the source's own frames and columns, and NaN where the scan is unreadable.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import ILM, RNFL_GCL, SURFACES, Fluid
from ai.core.ring import PRNFL
from ai.measure.retina import Retina
from ai.measure.ring import SegmentedCircle
from ai.measure.thickness import SPANS
from dicom_io.reading.scan import SourceScan

Arrays = dict[str, Any]
FORMAT = 1  # version of the .npz files


def cube_surfaces(scan: SourceScan, retina: Retina) -> Arrays:
    rows = scan.placement.to_source(retina.segmentation.readable_surfaces(retina.readable))
    found = {"surfaces": rows.transpose(1, 0, 2).astype(np.float32), "names": SURFACES}
    return found | _cube_geometry(scan, retina)


def cube_maps(scan: SourceScan, retina: Retina) -> Arrays:
    maps = {name: retina.thickness(*span) for name, span in SPANS.items()}
    depths_um = retina.segmentation.fluid_rows * retina.frame.raster.axial_mm * 1000
    maps |= dict(zip(Fluid, np.where(retina.readable.fluid, depths_um, np.nan), strict=True))
    found = {str(k): scan.placement.to_source(um).astype(np.float32) for k, um in maps.items()}
    return found | _cube_geometry(scan, retina)


def _cube_geometry(scan: SourceScan, retina: Retina) -> Arrays:
    raster, positions = retina.frame.raster, retina.frame.positions(retina.readable.total.shape)
    x_mm, y_mm = (scan.placement.to_source(each).astype(np.float32) for each in positions)
    geometry = {"between_mm": raster.between_mm, "x_mm": x_mm, "y_mm": y_mm}
    return _geometry(scan) | geometry | {"lateral_mm": raster.lateral_mm}


def ring_surfaces(scan: SourceScan, circles: list[SegmentedCircle]) -> Arrays:
    """Give the RNFL's two surfaces, since no other is validated about the disc."""
    lines = [_in_source(each, each.surfaces[[ILM, RNFL_GCL]]) for each in circles]
    found = {"surfaces": np.stack(lines, 1), "names": SURFACES[: RNFL_GCL + 1]}
    return found | _ring_geometry(scan, circles)


def ring_maps(scan: SourceScan, circles: list[SegmentedCircle]) -> Arrays:
    profiles = np.stack([_in_source(each, each.profile_um) for each in circles])
    return {PRNFL: profiles} | _ring_geometry(scan, circles)


def _ring_geometry(scan: SourceScan, circles: list[SegmentedCircle]) -> Arrays:
    angles = [
        _in_source(each, each.angles_deg * (np.nan if each.circle.start_deg is None else 1))
        for each in circles
    ]
    return _geometry(scan) | {
        "frames": [each.circle.frame for each in circles],
        "diameter_mm": [each.circle.diameter_mm for each in circles],
        "angle_deg": np.stack(angles),
    }


def _in_source(circle: SegmentedCircle, values: NDArray[np.float64]) -> NDArray[np.float32]:
    return circle.circle.to_source(values).astype(np.float32)


def _geometry(scan: SourceScan) -> Arrays:
    raster, eye = scan.volume.raster, scan.volume.eye.value
    return {"format": FORMAT, "eye": eye, "axial_mm": raster.axial_mm, "knows_up": raster.knows_up}
