"""Compare our total thickness in each ETDRS zone of a cube with the device's own."""

from collections.abc import Collection
from pathlib import Path

from ai.core.anatomy import BM, ILM, Fluid
from ai.core.errors import PoorScanError, UserError
from ai.datasets import cubes
from ai.datasets.readers import READERS, unseen_test_people
from ai.evaluation.results import EvalResult, MetricTable, Row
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
