"""Score surfaces and false fluid in dry eyes: healthy ones of two makes, drusen, and MS."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.core.anatomy import BM, IPL_INL, ISE_OS, RNFL_GCL, Fluid, Layer
from ai.core.errors import UserError
from ai.core.findings import is_wet
from ai.core.tables import read_rows
from ai.core.volume import Raster
from ai.datasets import bonn, tian
from ai.datasets.example import reading
from ai.evaluation.intervals import with_interval
from ai.evaluation.results import Case, EvalResult, Labels, MetricTable, Row
from ai.measure.fluid import volumes_nl
from ai.quality.ascans import reported_fluid
from ai.segmentation.result import layer_labels
from ai.segmentation.segmenter import Segmenter

# These sets have only a few B-scans of each eye. For a fluid volume, they stand for a whole cube.
_CUBE_MM = 6
_JHU = Raster(_CUBE_MM, 0.00387, 0.0058)
_TIAN = Raster(_CUBE_MM, tian.AXIAL_MM, tian.LATERAL_MM)
_NR206 = Raster(_CUBE_MM, 0.004, 0.008)
_NR206_COLORS = {Layer.RNFL: (255, 0, 0), Layer.GCIPL: (128, 128, 0)}


def eval_tian(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Score surfaces and false fluid in Tian's healthy eyes.

    ISE/OS is left out, since this set traces another line.
    """
    cases, fluids = [], []
    for subject in tian.TEST_SUBJECTS:
        images, traced = tian.read_subject(folder, subject)
        traced[:, ISE_OS] = np.nan
        surfaces, fluid = _segment(segmenter, images, _TIAN)
        cases += _surface_cases(f"Eye {subject}", images, surfaces, traced, _TIAN)
        fluids.append(fluid)
    row = {"mean surface error, µm": float(np.mean([case.badness for case in cases]))}
    table = MetricTable("Tian 6 and 7", {"This model": row | _false_fluid(fluids, _TIAN)})
    eyes = f"{len(fluids)} healthy eyes, {len(cases)} B-scans"
    return EvalResult(f"Heidelberg Spectralis; {eyes}", [table], cases)


def eval_bonn(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Score Bruch's membrane, and report the fluid volumes, in the Bonn cube with drusen."""
    volume, traced = bonn.read_cube(folder)
    surfaces, fluid = _segment(segmenter, volume.bscans, volume.raster)
    ours, theirs = surfaces[:, BM, None], traced[:, None]
    error_um = float(np.nanmean(np.abs(ours - theirs))) * volume.raster.axial_mm * 1000
    nl = volumes_nl(fluid, volume.raster)
    row = {"Bruch's membrane, mean error, µm": error_um} | {f"{k}, nL": v for k, v in nl.items()}
    cases = _surface_cases("Bruch's membrane", volume.bscans, ours, theirs, volume.raster)
    eyes = f"1 eye with drusen, {len(surfaces)} B-scans"
    table = MetricTable("Bonn", {"This model": row})
    return EvalResult(f"Heidelberg Spectralis; {eyes}", [table], cases)


def eval_jhu(segmenter: Segmenter, folder: Path, seen: Collection[str]) -> EvalResult:
    """Compare mean GCIPL with the JHU authors' manual mean, and count false fluid in controls.

    Our mean is over each strip's seven B-scans, and theirs over the ten central ones.
    """
    pairs, healthy = [], []
    for where, row in read_rows(folder / "manual_means.csv", ("subject", "gcipl_central_um")):
        subject = row["subject"].lower()
        if subject in seen or not (path := folder / f"strips/{subject}.npz").exists():
            continue
        with reading(path), np.load(path) as strip:
            images = strip["images"]
        try:
            manual_um = float(row["gcipl_central_um"])
        except ValueError:
            raise UserError(f"{where} needs a thickness, with a decimal point.") from None
        surfaces, fluid = _segment(segmenter, images, _JHU)
        mean = (surfaces[:, IPL_INL] - surfaces[:, RNFL_GCL]).mean()
        pairs.append((mean * _JHU.axial_mm * 1000, manual_um))
        healthy += [fluid] if subject.startswith("hc") else []
    if len(pairs) < 3:
        raise UserError(f"{folder} needs the strips of three people who were not trained on.")
    rows = with_interval("This model", pairs, [*map(str, range(len(pairs)))], _agreement)
    tables = [MetricTable("JHU strips: mean GCIPL", rows)]
    if healthy:
        tables.append(MetricTable("JHU controls", {"This model": _false_fluid(healthy, _JHU)}))
    eyes = f"{len(healthy)} healthy eyes and {len(pairs) - len(healthy)} with MS"
    return EvalResult(f"Heidelberg Spectralis, posterised; {eyes}", tables)


def eval_nr206(segmenter: Segmenter, folder: Path) -> EvalResult:
    """Score the Dice of RNFL and GCIPL, and false fluid, in NR206's healthy Cirrus B-scans.

    The other layers are not scored, since this set divides them differently.
    """
    scores, cases, fluids = [], [], []
    for path in sorted((folder / "images").resolve(strict=True).glob("*.png")):
        with reading(path):
            image = np.asarray(Image.open(path).convert("L"))
        with reading(painted := folder / "labels" / path.name):
            colors = np.asarray(Image.open(painted).convert("RGB"))
        (surfaces,), fluid = _segment(segmenter, image[None], _NR206)
        ours = layer_labels(surfaces, len(image)) == np.array([1, 2])[:, None, None]
        theirs = np.stack([(colors == rgb).all(-1) for rgb in _NR206_COLORS.values()])
        scores.append(2 * (ours & theirs).sum((1, 2)) / (ours.sum((1, 2)) + theirs.sum((1, 2))))
        traced = theirs.any(0).argmax(0) + np.pad(theirs.sum(1).cumsum(0), ((1, 0), (0, 0)))
        caption = f"{path.stem}: Dice {scores[-1][0]:.3f} and {scores[-1][1]:.3f}"
        true = Labels(traced.astype(np.float32))
        cases.append(Case(caption, -scores[-1].mean(), image, Labels(surfaces, fluid[0]), true))
        fluids.append(fluid)
    if not cases:
        raise UserError(f"{folder / 'images'} holds no PNG file.")
    row = {f"{k} Dice": float(v) for k, v in zip(_NR206_COLORS, np.mean(scores, 0), strict=True)}
    table = MetricTable("NR206", {"This model": row | _false_fluid(fluids, _NR206)})
    return EvalResult(f"Zeiss Cirrus; {len(cases)} healthy B-scans", [table], cases)


def _agreement(pairs: list[tuple[float, float]]) -> Row:
    ours, theirs = np.transpose(pairs)
    row = {"ours minus manual, µm": float((ours - theirs).mean())}
    if np.ptp(ours) and np.ptp(theirs):
        row["correlation"] = float(np.corrcoef(ours, theirs)[0, 1])
    return row


def _segment(
    segmenter: Segmenter, images: NDArray[np.uint8], raster: Raster
) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    seg = segmenter.segment(images, raster.axial_mm, raster.lateral_mm)
    return seg.surfaces, reported_fluid(seg, raster.axial_mm, raster.lateral_mm)


def _surface_cases(
    name: str,
    images: NDArray[np.uint8],
    found: NDArray[np.float32],
    true: NDArray[np.float32],
    raster: Raster,
) -> list[Case]:
    errors = np.nanmean(np.abs(found - true), (1, 2)) * raster.axial_mm * 1000
    return [
        Case(
            f"{name}, B-scan {n + 1}: {um:.1f} µm", um, images[n], *map(Labels, (found[n], true[n]))
        )
        for n, um in enumerate(errors.tolist())
    ]


def _false_fluid(eyes: list[NDArray[np.uint8]], raster: Raster) -> Row:
    """Count the fluid found in dry eyes. "With fluid" means a pixel of any class, PED included."""
    volumes = [volumes_nl(eye, replace(raster, between_mm=_CUBE_MM / len(eye))) for eye in eyes]
    return {
        "B-scans": sum(map(len, eyes)),
        "with fluid": sum(int(eye.any((1, 2)).sum()) for eye in eyes),
        "with IRF or SRF": sum(int(np.isin(eye, (1, 2)).any((1, 2)).sum()) for eye in eyes),
        "eyes called wet": sum(map(is_wet, volumes)),
        "most IRF and SRF, nL": max(each[Fluid.IRF] + each[Fluid.SRF] for each in volumes),
    }
