"""Measure how far each of this machine's runtimes moves the results from those of CPU float32.

Usage: python -m benchmarks.fidelity SCAN.dcm...    (cubes, or a cohort's strips)
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from ai.analyses.ms_score import score_eye
from ai.core.errors import PoorScanError
from ai.core.findings import MsFinding
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.core.volume import Volume
from ai.fshape.eye_maps import NotAssessableError
from ai.inference.engine import available_runtimes
from ai.inference.runtime import Runtime
from ai.measure.fluid import fluid_volumes
from ai.measure.thickness import zone_thickness
from ai.models.classifier_folder import load_classifier
from ai.models.segmenter_folder import load_segmenter
from ai.quality.scan_checks import find_retina
from ai.segmentation.segmenter import Segmenter
from dicom_io.reading.scan import read_scan

HEADINGS = ["Scan", "Runtime", "Zones", "Withheld in one", "Largest change, um", "Where"]
HEADINGS += ["Fluid, nL", "Score's change", "MS outcome"]


@dataclass(frozen=True)
class Measured:
    """One scan's zone thicknesses, fluid volumes and MS finding, from one runtime."""

    um: dict[str, float]
    nl: dict[str, float | None]
    ms: MsFinding


def measure(volume: Volume, segmenter: Segmenter) -> Measured:
    try:
        retina = find_retina(volume, segmenter)
    except PoorScanError as reason:  # the table shows this as withheld zones
        return Measured({}, {}, MsFinding(reason=str(reason)))
    zones = (
        (f"{layer} {z}", v) for layer, e in zone_thickness(retina).items() for z, v in e.items()
    )
    try:
        ms, _ = score_eye(retina, volume.manufacturer, *load_classifier(SHIPPED_CLASSIFIER))
    except NotAssessableError as reason:
        ms = MsFinding(reason=str(reason))
    return Measured({name: um for name, um in zones if um is not None}, fluid_volumes(retina), ms)


def compare(exact: Measured, fast: Measured) -> list[object]:
    """The differences between two runtimes' results, as the table's cells from "Zones" on."""
    both = exact.um.keys() & fast.um.keys()
    changes = [(abs(fast.um[name] - exact.um[name]), name) for name in both]
    scores = [each.ms.score for each in (exact, fast)]
    return [
        len(both),
        len(exact.um.keys() ^ fast.um.keys()),
        *max(changes, default=(None, None)),
        "; ".join(
            f"{k} {nl} to {fast.nl.get(k)}" for k, nl in exact.nl.items() if nl != fast.nl.get(k)
        ),
        None if None in scores else scores[1] - scores[0],
        "same" if exact.ms.outcome == fast.ms.outcome else f"CHANGED to {fast.ms.outcome}",
    ]


def main(paths: list[Path]) -> None:
    segmenters = {r: load_segmenter(SHIPPED_SEGMENTER, r)[0] for r in available_runtimes()}
    reference, rows = segmenters.pop(Runtime.CPU_FLOAT32), []
    for path in paths:
        exact = measure(volume := read_scan(path).volume, reference)
        for runtime, segmenter in segmenters.items():
            rows.append([path.stem, runtime, *compare(exact, measure(volume, segmenter))])
    print(tabulate(rows, HEADINGS, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main([Path(each) for each in sys.argv[1:]])
