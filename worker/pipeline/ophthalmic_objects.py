"""Build the objects that an ophthalmic archive takes: the macular grid, and the two maps."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ai.analyses.analyzer import Analysis
from ai.core.anatomy import BM, ILM, RNFL_GCL
from ai.core.findings import Findings
from ai.measure.retina import Retina
from ai.measure.ring import SegmentedCircle
from dicom_io.reading.scan import SourceScan
from dicom_io.seg.descriptions import identify_algorithm
from dicom_io.seg.heights import build_heights
from dicom_io.writing.macular_grid import build_grid
from dicom_io.writing.thickness_map import STEP_UM, build_map
from worker.core.enums import ObjectKind

_COLOR_SCALE_UM = 150, 650  # of the thickness map


def build_ophthalmic(
    kinds: Collection[ObjectKind],
    scan: SourceScan,
    analysis: Analysis,
    findings: Findings,
    architecture: str,
    replaces: Sequence[Dataset],
) -> dict[ObjectKind, Dataset]:
    """Build those of `kinds` that apply to a scan that passed quality. A ring has only heights."""
    assert findings.models is not None
    header, retina, raster, objects = scan.header, analysis.retina, scan.volume.raster, {}
    if retina and ObjectKind.GRID in kinds:
        objects[ObjectKind.GRID] = build_grid(header, findings, replaces)
    # A map states which way is up, so a scan of unknown direction gets none.
    if retina and ObjectKind.MAP in kinds and raster.knows_up:
        um = retina.thickness(ILM, BM)
        objects[ObjectKind.MAP] = build_map(header, findings, um, retina.frame, _colors())
    if ObjectKind.HEIGHTS in kinds:
        measured = retina or analysis.circles[0]
        frames = _frames(scan) if retina else [analysis.circles[0].circle.frame - 1]
        surfaces = scan.placement.to_source(_trusted_surfaces(measured))[frames]
        objects[ObjectKind.HEIGHTS] = build_heights(
            header,
            findings,
            surfaces if retina else surfaces[:, : RNFL_GCL + 1],  # no other is validated on a ring
            frames,
            raster.between_mm if retina else 0.0,  # which the standard allows for a single row
            identify_algorithm(findings.models.segmenter_sha256, architecture),
        )
    return objects


def _colors() -> NDArray[np.float64]:
    from matplotlib import colormaps  # slow to import, and the default objects do without it

    um = np.arange(1, round(_COLOR_SCALE_UM[1] / STEP_UM) + 1) * STEP_UM
    return np.asarray(colormaps["viridis"](np.interp(um, _COLOR_SCALE_UM, [0, 1])))[:, :3]


def _frames(scan: SourceScan) -> list[int]:
    """Return a cube's frames as they lie on the retina, in the direction that they are stored."""
    order: list[int] = scan.placement.order.tolist()
    return order if order[0] < order[-1] else order[::-1]


def _trusted_surfaces(measured: Retina | SegmentedCircle) -> NDArray[np.float32]:
    """Return the surfaces, with NaN where they are unreadable or only interpolated."""
    surfaces = measured.segmentation.readable_surfaces(measured.readable)
    surfaces[list(measured.segmentation.excluded)] = np.nan
    return surfaces
