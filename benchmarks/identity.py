"""Count the wrong headers that the anatomy catches, and the visits that the vessels tell apart.

Usage: python -m benchmarks.identity headers CUBE.dcm...
       python -m benchmarks.identity visits CUBE.dcm...

Each cube must be of another person. Wrong headers and second visits are simulated.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

from ai.analyses.analyzer import Analyzer
from ai.comparison.registration import Pose
from ai.comparison.same_eye import VesselPattern, match_patterns
from ai.core.anatomy import Eye
from ai.core.errors import PoorScanError
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.core.volume import Volume
from ai.measure.maps import FovealFrame
from ai.measure.retina import Retina
from ai.measure.vessels import extract_pattern
from ai.models.segmenter_folder import load_segmenter
from ai.quality.cube import SegmentedCube
from ai.quality.scan_checks import segment_cube
from ai.segmentation.segmenter import Segmenter
from benchmarks.quality import failed_checks
from benchmarks.simulated_visits import CHANGES, moved
from dicom_io.reading.scan import read_scan

TURNS_DEG = (-5, 0, 2.5, 5)
SHIFTS_MM = ((0.5, 0), (0, -0.5), (-0.43, 0.25))


def headers(paths: list[Path], segmenter: Segmenter) -> None:
    """Print the codes that each scan gets with its true header, and with each wrong one."""
    analyzer = Analyzer(SHIPPED_SEGMENTER, SHIPPED_CLASSIFIER)
    for path in paths:
        volume = read_scan(path).volume
        if volume.why_not_a_cube():  # a strip, which only `ms fit` takes
            forms = {"true": volume, "other eye": _as_other_eye(volume)}
            found = {
                name: failed_checks(each, segmenter) or "measured" for name, each in forms.items()
            }
        else:
            found = {name: _cube_codes(each, analyzer) for name, each in _forms(volume)}
        print(path.stem, *(f"{name}: {codes}" for name, codes in found.items()), sep=" | ")


def _forms(volume: Volume) -> Iterator[tuple[str, Volume]]:
    raster = volume.raster
    yield "true", volume
    yield "other eye", _as_other_eye(volume)
    for name, wrong in {
        "turned": replace(raster, angle_deg=90),
        "half": replace(raster, between_mm=raster.between_mm / 2),
        "double": replace(raster, between_mm=raster.between_mm * 2),
    }.items():
        yield name, replace(volume, raster=wrong)


def _as_other_eye(volume: Volume) -> Volume:
    (other,) = set(Eye) - {volume.eye}
    return replace(volume, bscans=volume.bscans[..., ::-1], eye=other)


def _cube_codes(volume: Volume, analyzer: Analyzer) -> str:
    findings = analyzer.analyze(volume).findings
    measured = "measured, wet" if findings.wet else "measured"
    return " ".join(findings.quality.codes) or findings.reason_code or measured


def visits(paths: list[Path], segmenter: Segmenter) -> None:
    """Print the verdicts on each cube's odd against its even B-scans, and on each two cubes."""
    whole, halves = {}, {}
    for path in paths:
        volume, name = read_scan(path).volume, path.stem
        whole[name] = _pattern(volume, cube := segment_cube(volume, segmenter))
        print(f"{name}: clarity {whole[name].clarity():.2f}, {len(whole[name].to_bytes())} bytes")
        raster = replace(volume.raster, between_mm=2 * volume.raster.between_mm)
        even, odd = (replace(volume, bscans=volume.bscans[k::2], raster=raster) for k in (0, 1))
        assert cube.pit, "The cube needs a fovea."
        earlier = _pattern(even, segment_cube(even, segmenter))
        halves[name] = replace(earlier, center=(cube.pit.bscan / 2, cube.pit.column))
        true = FovealFrame(raster, (cube.pit.bscan - 1) / 2, cube.pit.column)
        _second_visits(halves[name], odd, true, segmenter)
    for kind, patterns in (("whole", whole), ("even B-scans", halves)):
        pairs = [match_patterns(*pair) for pair in combinations(patterns.values(), 2)]
        verdicts = [each.verdict.value for each in pairs]
        counts = {verdict: verdicts.count(verdict) for verdict in sorted(set(verdicts))}
        highest = max((each.score for each in pairs), default=0)
        print(f"Two people, {kind}: {counts}; highest score {highest:.1f}")


def _second_visits(
    earlier: VesselPattern, odd: Volume, true: FovealFrame, segmenter: Segmenter
) -> None:
    cube = segment_cube(odd, segmenter)
    # Across the B-scans, pixels can be moved only by whole B-scans.
    step_mm = odd.raster.between_mm
    shifts = [(x, round(y / step_mm) * step_mm) for x, y in SHIFTS_MM]
    poses = (moved(odd, cube, true, Pose(False, *each)) for each in product(TURNS_DEG, shifts))
    _report("moved", earlier, [(_pattern(scan, after), frame) for scan, after, frame in poses])
    for change in CHANGES:
        later = change(odd, Retina(cube.segmentation, cube.readable, true))
        try:
            pattern = _pattern(later, segment_cube(later, segmenter))
        except PoorScanError as error:
            print(f"  {change.__name__}: {error}")
        else:
            _report(change.__name__, earlier, [(pattern, true)])


def _pattern(volume: Volume, cube: SegmentedCube) -> VesselPattern:
    return extract_pattern(volume, cube.segmentation, cube.readable, cube.likely_fovea)


def _report(
    name: str, earlier: VesselPattern, later: list[tuple[VesselPattern, FovealFrame]]
) -> None:
    found = [(match_patterns(earlier, pattern), true) for pattern, true in later]
    errors = [
        true.distance_to(FovealFrame(true.raster, *m.center)) for m, true in found if m.center
    ]
    verdicts = " ".join(sorted({each.verdict for each, _ in found}))
    print(
        f"  {name}: {verdicts}, {len(errors)} of {len(found)} aligned; lowest score "
        f"{min(each.score for each, _ in found):.1f}; grid within {max(errors, default=0):.3f} mm",
        flush=True,
    )


if __name__ == "__main__":
    {"headers": headers, "visits": visits}[sys.argv[1]](
        [Path(each) for each in sys.argv[2:]], load_segmenter(SHIPPED_SEGMENTER)[0]
    )
