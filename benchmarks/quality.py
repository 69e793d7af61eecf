"""List the eyes that fail the quality checks, and count the simulated motion that is caught.

Usage: python -m benchmarks.quality eyes DATA
       python -m benchmarks.quality motion CUBE.dcm...
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from ai.core.anatomy import Eye
from ai.core.errors import PoorScanError
from ai.core.shipped import SHIPPED_SEGMENTER
from ai.datasets.readers import READERS
from ai.measure.retina import Retina
from ai.measure.thickness import zone_thickness
from ai.models.segmenter_folder import load_segmenter
from ai.quality.ascans import readable_ascans
from ai.quality.cube import SegmentedCube
from ai.quality.layers import range_problems
from ai.quality.placement import MAX_TILT_DEG, tilt_deg
from ai.quality.scan_checks import find_retina, place_retina
from ai.segmentation.result import Segmentation
from ai.segmentation.segmenter import Segmenter
from dicom_io.reading.scan import read_scan

SETS = {"duke": "duke_dme", "tian": "tian_healthy", "kermany": "kermany_fluid"}
MOVES_MM = {"0.3 mm sideways": (0, 0.3), "0.5 mm sideways": (0, 0.5), "0.5 mm up": (0.5, 0)}


def bscan_problems(seg: Segmentation, axial_mm: float, lateral_mm: float) -> list[str]:
    """Run the quality checks that apply to a single B-scan: signal, tilt and layer thickness."""
    try:
        readable = readable_ascans(seg, axial_mm, lateral_mm)
    except PoorScanError as error:
        return [each.text for each in error.problems]
    columns = readable.total.shape[1]
    central = readable.without(abs(np.arange(columns) - columns / 2) * lateral_mm > 1.5)
    tilt = tilt_deg(seg.surfaces, central.total, axial_mm, lateral_mm)
    tilted = [f"Tilted by {tilt:.1f} degrees."] if tilt > MAX_TILT_DEG else []
    return [*tilted, *(each.text for each in range_problems(seg.surfaces, central, axial_mm))]


def eyes(data: Path, segmenter: Segmenter) -> None:
    """Print the quality problems of every B-scan in the Duke, Tian, Kermany and NR206 sets."""
    for (kind, folder), part in product(SETS.items(), (0, 1)):
        reader, count = READERS[kind], 0
        people = reader.split(data / folder)[part]
        for person, examples in groupby(reader.examples(data / folder, people), lambda e: e.person):
            for each in examples:
                spacing, count = (each.axial_mm, each.lateral_mm), count + 1
                seg = segmenter.segment(each.image[None], *spacing)
                for problem in bscan_problems(seg, *spacing):
                    print(f"  {kind} {person}: {problem}")
        split = ("training", "test")[part]
        print(f"{kind}, {split}: {len(people)} people, {count} B-scans", flush=True)
    for path in sorted(data.glob("nr206_cirrus/images/*.png")):
        seg = segmenter.segment(np.asarray(Image.open(path).convert("L"))[None], 0.004, 0.008)
        print(f"NR206 {path.stem}:", *bscan_problems(seg, 0.004, 0.008) or ["passed"])


def motion(cube: Path, segmenter: Segmenter) -> None:
    """Print how many simulated eye movements fail quality, and the GCIPL error from the rest."""
    retina = find_retina(read_scan(cube).volume, segmenter)
    true = zone_thickness(retina)["GCIPL"]["annulus"]
    for name, mm in MOVES_MM.items():
        missed = [zone_thickness(each)["GCIPL"]["annulus"] for each in _undetected(retina, *mm)]
        errors = [abs(um - true) for um in missed if um and true]
        print(
            f"{cube.name}, {name}: {7 - len(missed)} of 7 caught; "
            f"the rest moved GCIPL by up to {max(errors, default=0):.1f} um"
        )


def _undetected(retina: Retina, up_mm: float, sideways_mm: float) -> Iterator[Retina]:
    """Simulate a move at seven places within 2 mm of the fovea. Yield each that passes quality.

    A move shifts the segmentation from one B-scan onward.
    """
    seg, raster = retina.segmentation, retina.frame.raster
    up, sideways = round(up_mm / raster.between_mm), round(sideways_mm / raster.lateral_mm)
    shifted = ndimage.shift(seg.surfaces, (up, 0, sideways), order=0, mode="nearest")
    for mm in np.linspace(-1.8, 1.8, 7):
        first = round(retina.frame.bscan + mm / raster.between_mm)
        moved = replace(seg, surfaces=np.concatenate([seg.surfaces[:first], shifted[first:]]))
        try:
            yield place_retina(SegmentedCube(moved, retina.readable, raster, Eye.RIGHT))
        except PoorScanError:
            continue


if __name__ == "__main__":
    for each in sys.argv[2:]:
        {"eyes": eyes, "motion": motion}[sys.argv[1]](
            Path(each), load_segmenter(SHIPPED_SEGMENTER)[0]
        )
