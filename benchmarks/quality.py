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
from ai.core.volume import Volume
from ai.datasets.readers import READERS
from ai.measure.maps import FovealFrame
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


def failed_checks(volume: Volume, segmenter: Segmenter) -> str:
    """The codes of the quality checks that a cube or a strip fails; empty if it passes."""
    try:
        find_retina(volume, segmenter)
    except PoorScanError as error:
        return " ".join(each.code for each in error.problems)
    return ""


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
    """Print which still copies of a cube fail quality, how many simulated eye movements do, and
    the GCIPL error from the rest.
    """
    retina = find_retina(volume := read_scan(cube).volume, segmenter)
    still = [failed_checks(each, segmenter) for each in _still_copies(volume, retina.frame)]
    print(f"{cube.name}, still: {sum(map(bool, still))} of {len(still)} fail", *filter(None, still))
    true = zone_thickness(retina)["GCIPL"]["annulus"]
    for name, mm in MOVES_MM.items():
        missed = [zone_thickness(each)["GCIPL"]["annulus"] for each in _undetected(retina, *mm)]
        errors = [abs(um - true) for um in missed if um and true]
        print(
            f"{cube.name}, {name}: {7 - len(missed)} of 7 caught; "
            f"the rest moved GCIPL by up to {max(errors, default=0):.1f} um"
        )


def _still_copies(volume: Volume, fovea: FovealFrame) -> Iterator[Volume]:
    """Yield a cube and five crops of 3 mm near its fovea, each also with every second B-scan."""
    steps = np.array([volume.raster.between_mm, volume.raster.lateral_mm])
    (count, columns), parts = np.ceil(3 / steps).astype(int), [volume.bscans]
    for offset_mm in ((0, 0), *product((-0.3, 0.3), repeat=2)):
        bscan, column = (fovea.center + (np.array(offset_mm) - 1.5) / steps).round().astype(int)
        parts.append(volume.bscans[max(0, bscan) :, :, max(0, column) :][:count, :, :columns])
    for bscans, every in product(parts, (1, 2)):
        raster = replace(volume.raster, between_mm=every * volume.raster.between_mm)
        yield replace(volume, bscans=bscans[::every], raster=raster)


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
