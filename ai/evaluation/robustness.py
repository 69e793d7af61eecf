"""Test how far posterising or resampling a scan moves its measurements. No labels are needed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.core.anatomy import IPL_INL, RNFL_GCL, Layer
from ai.core.errors import PoorScanError, UserError
from ai.core.findings import TOTAL
from ai.core.volume import Volume
from ai.datasets import bonn, duke, tian
from ai.evaluation.results import EvalResult, MetricTable, Row
from ai.measure import zones
from ai.measure.fluid import volumes_nl
from ai.measure.thickness import zone_thickness
from ai.quality.ascans import reported_fluid
from ai.quality.scan_checks import find_retina
from ai.segmentation.segmenter import Segmenter

# Grey levels, and the share of them at the dark end that falls to black, as in the JHU images.
POSTERIZED = {
    "16 levels": (16, 0),
    "8 levels": (8, 0),
    "6 levels": (6, 0),
    "16, darkest quarter black": (16, 0.25),
    "8, darkest quarter black": (8, 0.25),
}
_PIXELS_MM = {"Cirrus": (0.001955, 0.011742), "Topcon": (0.0026, 0.01172)}  # axial, lateral


def posterize(images: NDArray[np.uint8], levels: int, black: float) -> NDArray[np.uint8]:
    """Reduce images to `levels` grey levels, of which the darkest share, `black`, become 0."""
    steps = np.round(images / 255 * (levels - 1))
    return np.asarray((steps * (steps >= black * levels) * 255 / (levels - 1)).round(), np.uint8)


def gcipl_shifts(segmenter: Segmenter, images: NDArray[np.uint8]) -> Row:
    """The change in one eye's mean GCIPL, in µm, under each kind of posterising."""

    def gcipl_um(bscans: NDArray[np.uint8]) -> float:
        surfaces = segmenter.segment(bscans, tian.AXIAL_MM, tian.LATERAL_MM).surfaces
        return float((surfaces[:, IPL_INL] - surfaces[:, RNFL_GCL]).mean()) * tian.AXIAL_MM * 1000

    original = gcipl_um(images)
    return {name: gcipl_um(posterize(images, *how)) - original for name, how in POSTERIZED.items()}


def eval_posterized(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Measure how posterising changes mean GCIPL in Tian's test eyes."""
    rows = {
        f"Tian {subject}": gcipl_shifts(segmenter, tian.read_subject(folder, subject)[0])
        for subject in tian.TEST_SUBJECTS
    }
    table = MetricTable("Posterising: change in mean GCIPL, µm", rows)
    return EvalResult(f"Simulated on {len(rows)} healthy Spectralis eyes", [table])


def resample_cube(volume: Volume, axial_mm: float, lateral_mm: float) -> Volume:
    """Resample a volume to another pixel size.

    It is bicubic, so that the segmenter's own linear resampling does not simply undo it.
    """
    raster, (_, rows, columns) = volume.raster, volume.bscans.shape
    height_mm, width_mm = rows * raster.axial_mm, columns * raster.lateral_mm
    size = round(width_mm / lateral_mm), round(height_mm / axial_mm)
    bscans = [Image.fromarray(b).resize(size, Image.Resampling.BICUBIC) for b in volume.bscans]
    raster = replace(raster, axial_mm=height_mm / size[1], lateral_mm=width_mm / size[0])
    return replace(volume, bscans=np.stack([np.asarray(b) for b in bscans]), raster=raster)


def zone_shifts(segmenter: Segmenter, volume: Volume) -> dict[str, Row]:
    """For each maker's pixel size, the largest change in any ETDRS zone that the cube covers."""
    original, rows = zone_thickness(find_retina(volume, segmenter)), {}
    for maker, mm in _PIXELS_MM.items():
        other = zone_thickness(find_retina(resample_cube(volume, *mm), segmenter))
        pairs = {
            str(layer): np.array(
                [(original[layer][z], other[layer][z]) for z in zones.ETDRS], float
            )
            for layer in (TOTAL, Layer.GCIPL)
        }
        rows[maker] = {k: float(np.nanmax(np.abs(np.diff(pair)))) for k, pair in pairs.items()}
        rows[maker]["zones compared"] = int(np.isfinite(pairs[TOTAL]).all(1).sum())
    return rows


def eval_resampled(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Measure how other makers' pixel sizes change the Bonn cube's ETDRS thickness."""
    try:
        rows = zone_shifts(segmenter, bonn.read_cube(folder)[0])
    except PoorScanError as error:
        raise UserError(f"The Bonn cube fails quality with this model. {error}") from error
    table = MetricTable("Other makers' pixel sizes: largest change in an ETDRS zone, µm", rows)
    return EvalResult("Simulated on 1 Spectralis eye with drusen", [table])


def eval_resampled_fluid(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Measure fluid at each maker's pixel size in Duke 6, the one whole test cube with oedema."""
    volume = duke.read_cube(folder, "6")
    cubes = {"Spectralis": volume} | {k: resample_cube(volume, *mm) for k, mm in _PIXELS_MM.items()}
    rows = {}
    for maker, cube in cubes.items():
        spacing = cube.raster.axial_mm, cube.raster.lateral_mm
        fluid = reported_fluid(segmenter.segment(cube.bscans, *spacing), *spacing)
        rows[maker] = volumes_nl(fluid, cube.raster)
    table = MetricTable("Other makers' pixel sizes: fluid, nL", rows)
    return EvalResult("Simulated on 1 Spectralis eye with diabetic oedema", [table])
