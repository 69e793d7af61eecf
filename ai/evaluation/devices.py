"""Compare our thickness with a device's own: ETDRS means of cubes, and the RNFL of ring scans."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from ai.core.anatomy import BM, ILM, RNFL_GCL, Fluid
from ai.core.errors import PoorScanError, UserError
from ai.datasets import cubes
from ai.datasets.example import reading
from ai.datasets.readers import READERS, unseen_test_people
from ai.evaluation.results import Case, EvalResult, Labels, MetricTable, Row
from ai.measure.fluid import volumes_nl
from ai.measure.maps import FovealFrame, Map
from ai.measure.thickness import zone_means
from ai.quality.scan_checks import find_retina
from ai.segmentation.segmenter import Segmenter


def eval_cubes(segmenter: Segmenter, folder: Path, seen: Collection[str]) -> EvalResult:
    """Compare each cube's total thickness with the device's, about the device's grid centre.

    Under drusen the device's lower line may follow the RPE, so each cube is also compared without
    its RPE elevation.
    """
    names = unseen_test_people(READERS["cubes"], folder, seen)
    differences, fluids = dict[str, Row](), dict[str, Row]()
    for name in names:
        cube = cubes.read_cube(folder, name)
        try:
            retina = find_retina(cube.volume, segmenter)
        except PoorScanError as error:
            raise UserError(f"The cube {name} fails quality with this model. {error}") from None
        seg, raster = retina.segmentation, cube.volume.raster
        total = retina.thickness(ILM, BM)
        elevation = seg.fluid_rows[list(Fluid).index(Fluid.PED)] * raster.axial_mm * 1000
        differences[name] = _minus_device(total, cube)
        differences[f"{name}, without RPE elevation"] = _minus_device(total - elevation, cube)
        fluids[name] = volumes_nl(seg.fluid * retina.readable.fluid[:, None], raster)
    tables = [
        MetricTable("Spectralis cubes: total thickness, ours minus the device's, µm", differences),
        MetricTable("Spectralis cubes: fluid, nL", fluids),
    ]
    return EvalResult(f"Heidelberg Spectralis; {len(names)} cubes, healthy or with drusen", tables)


def _minus_device(um: Map, cube: cubes.DeviceCube) -> Row:
    means = zone_means(um, FovealFrame(cube.volume.raster, *cube.grid_center), with_annulus=False)
    return {zone: ours - cube.etdrs_um[zone] for zone, ours in means.items() if ours is not None}


def eval_rings(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Compare each ring scan's mean RNFL with its reference lines, over the A-scans they cover."""
    rows, cases = {}, []
    for path in sorted(folder.glob("[!.]*.npz")):
        with reading(path), np.load(path) as file:
            image, lines, axial_mm = file["image"], file["surfaces"], float(file["axial_mm"])
            lateral_mm = np.pi * float(file["diameter_mm"]) / image.shape[1]
        (ours,) = segmenter.segment(image[None], axial_mm, lateral_mm).surfaces
        both = np.stack([ours[RNFL_GCL] - ours[ILM], lines[1] - lines[0]]) * axial_mm * 1000
        ours_um, true_um = both[:, np.isfinite(both).all(0)].mean(1).tolist()
        rows[path.stem] = {"ours": ours_um, "reference": true_um, "difference": ours_um - true_um}
        caption = f"{path.stem}: {ours_um - true_um:+.1f} µm"
        true = Labels(lines.astype(np.float32))
        cases.append(Case(caption, abs(ours_um - true_um), image, Labels(ours), true))
    if not rows:
        raise UserError(f"{folder} holds no .npz file.")
    table = MetricTable("Ring scans: mean RNFL, µm", rows)
    return EvalResult(f"Heidelberg Spectralis; {len(rows)} circles about the disc", [table], cases)
