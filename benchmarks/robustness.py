"""Measure how far a scan's size, its form, and faults in it move the results.

Usage: python -m benchmarks.robustness sizes COHORT.csv
       python -m benchmarks.robustness forms|faults CUBE.dcm...
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.analyses.analyzer import Analyzer
from ai.analyses.ms_score import score_eye
from ai.core.anatomy import BM, ILM, Eye
from ai.core.errors import PoorScanError
from ai.core.findings import Findings
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.core.volume import Volume
from ai.fshape.eye_maps import NotAssessableError
from ai.measure.retina import Retina
from ai.models.classifier_folder import load_classifier
from ai.models.segmenter_folder import load_segmenter
from ai.quality.scan_checks import find_retina
from dicom_io.reading.scan import read_scan
from dicom_io.writing.tomogram import build_tomogram
from worker.cohorts.files import read_cohort

Bscans = NDArray[np.uint8]


def sizes(table: Path) -> None:
    """Print each cohort strip's MS score as it is, padded to one size, and cropped closely."""
    segmenter, model = load_segmenter(SHIPPED_SEGMENTER)[0], load_classifier(SHIPPED_CLASSIFIER)
    scores = []
    for entry in read_cohort(table):
        volume = read_scan(entry.path).volume
        try:
            retina = find_retina(volume, segmenter)
            others = (
                find_retina(replace(volume, bscans=b), segmenter) for b in _resized(volume, retina)
            )
            row = [
                score_eye(each, volume.manufacturer, *model)[0].score for each in (retina, *others)
            ]
        except (NotAssessableError, PoorScanError) as reason:
            print(f"{entry.path.name}: {reason}")
            continue
        print(entry.path.name, *row, flush=True)
        scores.append(row)
    original, *changed = np.array(scores, float).T
    print(f"The SD of {len(original)} scores is {original.std(ddof=1):.2f}.")
    for name, diff in zip(("Padded", "Cropped"), np.subtract(changed, original), strict=True):
        print(f"{name}: mean {diff.mean():+.3f}, SD {diff.std():.3f}, most {max(abs(diff)):.2f}")


def _resized(volume: Volume, retina: Retina) -> Iterator[Bscans]:
    _, rows, columns = volume.bscans.shape
    extra = max(0, 496 - rows), max(0, 1024 - columns)
    yield np.pad(volume.bscans, [(0, 0), *((n // 2, n - n // 2) for n in extra)])
    surfaces = retina.segmentation.surfaces
    top, bottom = surfaces[:, ILM].min(), surfaces[:, BM].max()
    yield volume.bscans[:, max(0, int(top) - 20) : int(bottom) + 30, 16:-16]


def forms(cube: Path, analyzer: Analyzer) -> None:
    """Print a cube's GCIPL and MS score as it is, mirrored, reversed, and with half its B-scans."""
    volume = read_scan(cube).volume
    coarse = replace(volume.raster, between_mm=2 * volume.raster.between_mm)
    for name, form in {
        "As it is": volume,
        "Mirrored, as the other eye": _through_dicom(
            replace(volume, eye=Eye.LEFT if volume.eye == Eye.RIGHT else Eye.RIGHT)
        ),
        "Frames reversed": replace(volume, bscans=volume.bscans[::-1]),
        "Even B-scans": replace(volume, bscans=volume.bscans[::2], raster=coarse),
        "Odd B-scans": replace(volume, bscans=volume.bscans[1::2], raster=coarse),
    }.items():
        found = analyzer.analyze(form).findings
        annulus = found.thickness_um and found.thickness_um["GCIPL"]["annulus"]
        print(
            f"{name}: GCIPL {annulus} um, score {found.ms.score}. {found.reason or ''}", flush=True
        )


def _through_dicom(volume: Volume) -> Volume:
    with TemporaryDirectory() as folder:
        build_tomogram(volume).save_as(path := Path(folder) / "scan.dcm", enforce_file_format=True)
        return read_scan(path).volume


def faults(cube: Path, analyzer: Analyzer) -> None:
    """Add blinks, clipping and motion to a cube. Print why each copy fails, or else its errors."""
    volume = read_scan(cube).volume
    original = analyzer.analyze(volume)
    assert original.retina is not None
    for name, bscans in _with_faults(volume, original.retina):
        found = analyzer.analyze(replace(volume, bscans=bscans)).findings
        print(f"{name}: {found.reason or _errors(found, original.findings)}", flush=True)


def _with_faults(volume: Volume, retina: Retina) -> Iterator[tuple[str, Bscans]]:
    bscans, raster, fovea = volume.bscans, volume.raster, round(retina.frame.bscan)

    def changed(first: int, last: int | None, change: Callable[[Bscans], Bscans]) -> Bscans:
        copy = bscans.copy()
        copy[first:last] = change(copy[first:last])
        return copy

    for count, mm in ((1, 1.0), (1, 1.9), (3, 0), (3, 1.7), (6, 1.2)):
        first = fovea + round(mm / raster.between_mm)
        yield f"{count} blank, {mm} mm up", changed(first, first + count, np.zeros_like)
    yield "The last 2 blank", changed(-2, None, np.zeros_like)
    in_macula = retina.frame.distance(retina.readable.total.shape) <= 3
    ilm = retina.segmentation.surfaces[:, ILM][in_macula]
    for percent in (1, 5, 30, 90):
        yield f"ILM cut off in {percent}%", bscans[:, round(np.percentile(ilm, percent)) :]
    shift = (0, 0, round(0.4 / raster.lateral_mm))
    moved = changed(
        fovea + 5, None, lambda part: ndimage.shift(part, shift, order=0, mode="nearest")
    )
    yield "A sideways move of 0.4 mm", moved


def _errors(found: Findings, true: Findings) -> str:
    """Describe how many numbers are withheld, and the largest error in each kind that is not."""
    truth = {(m.quantity, m.structure, m.zone): m.value for m in true.measurements()}
    worst: dict[str, float] = {}
    for m in found.measurements():
        kind = m.quantity if m.quantity != "volume" else m.structure
        error = abs(m.value - truth.get((m.quantity, m.structure, m.zone), m.value))
        worst[kind] = max(worst.get(kind, 0), round(error, 2))
    withheld = len(truth) - len(list(found.measurements()))
    return (
        f"passed, with {withheld} numbers withheld. Largest errors {worst}; fluid {true.fluid_nl}"
    )


def main(test: str, paths: list[Path]) -> None:
    if test == "sizes":
        sizes(*paths)
        return
    analyzer = Analyzer(SHIPPED_SEGMENTER, SHIPPED_CLASSIFIER)
    for path in paths:
        print(f"\n{path.name}")
        {"forms": forms, "faults": faults}[test](path, analyzer)


if __name__ == "__main__":
    main(sys.argv[1], [Path(each) for each in sys.argv[2:]])
