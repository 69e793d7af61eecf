"""Our thickness beside a device's own: ETDRS means of cubes, and the RNFL of ring scans."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from ai.core.anatomy import BM, ILM, RNFL_GCL, Fluid
from ai.core.errors import PoorScanError, UserError
from ai.datasets import cubes
from ai.datasets.example import reading
from ai.datasets.readers import READERS, unseen_test_people
from ai.evaluation.trial_result import Case, FigureTable, Labels, Row, TrialResult
from ai.measure.fluid import volumes_nl
from ai.measure.maps import FovealFrame, Map
from ai.measure.thickness import zone_means
from ai.quality.scan_checks import find_retina
from ai.segmentation.segmenter import Segmenter


def on_device_cubes(segmenter: Segmenter, folder: Path, seen: Collection[str]) -> TrialResult:
    """About the device's own grid centre. Under drusen its lower line may follow the RPE."""
    names = unseen_test_people(READERS["cubes"], folder, seen)
    differences, fluids = dict[str, Row](), dict[str, Row]()
    for name in names:
        cube = cubes.read_cube(folder, name)
        try:
            retina = find_retina(cube.volume, segmenter)
        except PoorScanError as problem:
            raise UserError(f"With this model the cube {name} fails quality. {problem}") from None
        found, raster = retina.segmentation, cube.volume.raster
        total = retina.thickness(ILM, BM)
        elevation = found.fluid_rows[list(Fluid).index(Fluid.PED)] * raster.axial_mm * 1000
        differences[name] = _less_the_device(total, cube)
        differences[f"{name}, without RPE elevation"] = _less_the_device(total - elevation, cube)
        fluids[name] = volumes_nl(found.fluid * retina.readable.fluid[:, None], raster)
    tables = [
        FigureTable("Spectralis cubes: total thickness, ours minus the device's, µm", differences),
        FigureTable("Spectralis cubes: fluid, nL", fluids),
    ]
    return TrialResult(f"Heidelberg Spectralis; {len(names)} cubes, healthy or with drusen", tables)


def _less_the_device(um: Map, cube: cubes.DeviceCube) -> Row:
    means = zone_means(um, FovealFrame(cube.volume.raster, *cube.grid_center), with_annulus=False)
    return {zone: ours - cube.etdrs_um[zone] for zone, ours in means.items() if ours is not None}


def on_rings(segmenter: Segmenter, folder: Path) -> TrialResult:
    """Each circle's mean, over the A-scans that its reference lines cover."""
    rows, cases = {}, []
    for path in sorted(folder.glob("[!.]*.npz")):
        with reading(path), np.load(path) as file:
            image, lines, axial_mm = file["image"], file["surfaces"], float(file["axial_mm"])
            lateral_mm = np.pi * float(file["diameter_mm"]) / image.shape[1]
        (ours,) = segmenter.segment(image[None], axial_mm, lateral_mm).surfaces
        both = np.stack([ours[RNFL_GCL] - ours[ILM], lines[1] - lines[0]]) * axial_mm * 1000
        mine, theirs = both[:, np.isfinite(both).all(0)].mean(1).tolist()
        rows[path.stem] = {"ours": mine, "reference": theirs, "difference": mine - theirs}
        caption, true = f"{path.stem}: {mine - theirs:+.1f} µm", Labels(lines.astype(np.float32))
        cases.append(Case(caption, abs(mine - theirs), image, Labels(ours), true))
    if not rows:
        raise UserError(f"{folder} holds no .npz file.")
    table = FigureTable("Ring scans: mean RNFL, µm", rows)
    return TrialResult(f"Heidelberg Spectralis; {len(rows)} circles about the disc", [table], cases)
