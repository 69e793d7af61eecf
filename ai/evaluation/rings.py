"""Score the RNFL of ring scans against reference lines, measured as the service measures it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.analyses.ring import check_rings, segment_rings
from ai.core.anatomy import RNFL_GCL, Eye
from ai.core.errors import PoorScanError, UserError
from ai.core.ring import GLOBAL, SECTORS, Circle
from ai.core.volume import Raster, Volume
from ai.datasets.example import FAR, reading
from ai.evaluation.results import Case, EvalResult, Labels, MetricTable, Row
from ai.measure.ring import SegmentedCircle
from ai.quality.scan_checks import Acceptance
from ai.segmentation.segmenter import Segmenter

_ARCS = {GLOBAL: (0, 360), **SECTORS}
_LOSSES_UM = 6, 20, 40


def eval_rings(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Compare each zone's RNFL with the reference's, and measure simulated losses of the layer.

    A zone that is withheld, or a thinned circle that fails quality, leaves its cell empty.
    """
    errors, losses, cases = dict[str, Row](), dict[str, Row](), []
    for path in sorted(folder.glob("[!.]*.npz")):
        volume, lines = _read_ring(path)
        true_um = (lines[1] - lines[0]) * volume.raster.axial_mm * 1000
        try:
            circle = _measure(volume, segmenter)
        except PoorScanError as error:
            raise UserError(f"{path} fails quality with this model. {error}") from None
        ours = {zone: um for zone, um in circle.zone_means().items() if um is not None}
        errors[path.stem] = {
            zone: um - float(true_um[circle.arc(*_ARCS[zone])].mean()) for zone, um in ours.items()
        }
        losses[path.stem] = {
            f"of {loss_um} µm": ours[GLOBAL] - left_um
            for loss_um in _LOSSES_UM
            if GLOBAL in ours
            and (left_um := _global_um(_thin(volume, lines, loss_um / true_um.mean()), segmenter))
        }
        worst_um = max(map(abs, errors[path.stem].values()), default=np.inf)
        found = Labels(circle.surfaces[: RNFL_GCL + 1].astype(np.float32))
        caption = f"{path.stem}: {worst_um:.1f} µm off in its worst zone"
        cases.append(Case(caption, worst_um, volume.bscans[0], found, Labels(lines)))
    if not errors:
        raise UserError(f"{folder} holds no .npz file.")
    tables = [
        MetricTable("Ring scans: RNFL, ours minus the reference's, µm", errors),
        MetricTable("Ring scans: the global loss that is found of a simulated one, µm", losses),
    ]
    return EvalResult(f"Heidelberg Spectralis; {len(errors)} circles about the disc", tables, cases)


def _read_ring(path: Path) -> tuple[Volume, NDArray[np.float32]]:
    """Read a circle that runs from temporal through superior, and the rows of its RNFL's two
    borders, which are interpolated where the file has NaN.
    """
    with reading(path), np.load(path) as file:
        image, columns = file["image"], np.arange(file["image"].shape[1])
        circle = Circle(diameter_mm=float(file["diameter_mm"]), frame=1, start_deg=0)
        raster = Raster.of_circle(circle, float(file["axial_mm"]), len(columns))
        lines = [
            np.interp(columns, columns[~np.isnan(line)], line[~np.isnan(line)], period=len(columns))
            for line in (file["surfaces"][0], file["surfaces"][1])
        ]
    # A circle in this order is measured alike in either eye.
    return Volume(image[None], raster, Eye.RIGHT, "Heidelberg", circles=(circle,)), np.array(
        lines, np.float32
    )


def _measure(volume: Volume, segmenter: Segmenter) -> SegmentedCircle:
    return check_rings(segment_rings(volume, segmenter), Acceptance())[0]


def _global_um(volume: Volume, segmenter: Segmenter) -> float | None:
    try:
        return _measure(volume, segmenter).zone_means()[GLOBAL]
    except PoorScanError:
        return None


def _thin(volume: Volume, lines: NDArray[np.float32], share: float) -> Volume:
    """Squeeze the RNFL of each column by `share` towards its outer edge, and lower the vitreous."""
    (image,), drops = volume.bscans, (lines[1] - lines[0]) * share
    rows = [
        np.interp(
            range(len(image)), [drop - FAR, top + drop, bottom, FAR], [-FAR, top, bottom, FAR]
        )
        for top, bottom, drop in zip(*lines, drops, strict=True)
    ]
    where = np.transpose(rows), np.indices(image.shape)[1]
    return replace(
        volume, bscans=ndimage.map_coordinates(image, where, order=1, mode="mirror")[None]
    )
