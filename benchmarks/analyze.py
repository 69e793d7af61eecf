"""Time the commands that work on files, each from a cold start, and print a table.

python -m benchmarks.analyze [CUBE.dcm...] [--cohort COHORT.csv]    # default: synthetic scans
python -m benchmarks.analyze --many 200 [--jobs N] [CUBE.dcm...]    # against segmentation alone
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from tabulate import tabulate

from ai.fshape.eye_maps import EyeMaps
from benchmarks.cubes import LARGEST, SMALLEST, as_new_patient, phantom_of, write_phantom
from dicom_io.reading.scan import read_scan
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import photograph, save
from tests.support.command import OCTOPACS
from tests.support.device_files import e2e, vol
from worker.offline.run_folder import RunFolder, digest_of

_WARM_JOBS, _STRIPS, _SERIES, _NOT_SCANS = 4, 40, 6, 1000
# The cubes are read first, so that only the calls of the segmenter are timed.
_SEGMENT = """
import sys, time
from pathlib import Path
from ai.core.shipped import SHIPPED_SEGMENTER
from ai.models.segmenter_folder import load_segmenter
from dicom_io.reading.scan import read_scan
segmenter, wall, cpu = load_segmenter(SHIPPED_SEGMENTER)[0], 0, 0
for path in sorted(Path(sys.argv[1]).iterdir()):
    volume = read_scan(path).volume
    wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
    segmenter.segment(volume.bscans, volume.raster.axial_mm, volume.raster.lateral_mm)
    wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
print(wall, cpu)
"""

Row = tuple[str, str]
_runs = count()


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s"


def timed(*command: object) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, command
    return Cost(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def octopacs(*arguments: object, out: str = "") -> Cost:
    """Time a command. It writes into a new folder, unless `out` names one."""
    return timed(OCTOPACS, *arguments, "--out", out or f"out-{next(_runs)}")


def copies(cubes: list[Path], number: int, name: str) -> Path:
    (folder := Path(name)).mkdir()
    for k, cube in enumerate(islice(cycle(cubes), number)):
        as_new_patient(cube, folder / f"{k}.dcm")
    return folder


def one_cube(cube: Path) -> Iterator[Row]:
    """The warm job is what each further copy adds to a run. Short times are the least of three."""
    torch = min(timed(sys.executable, "-c", "import torch") for _ in range(3))
    cold = min(octopacs("analyze", cube, out=f"cold-{k}") for k in range(3))
    several = octopacs("analyze", copies([cube], 1 + _WARM_JOBS, "several"))
    job_s = (several.wall_s - cold.wall_s) / _WARM_JOBS
    yield "`python -c 'import torch'`", str(torch)
    yield "`analyze`: a warm job", f"{job_s:.1f} s"
    yield (
        "`analyze`: one cube",
        f"{cold}: torch, and {(cold.wall_s - torch.wall_s) / job_s:.1f} jobs",
    )
    yield "`analyze`: the same again", str(octopacs("analyze", cube, out="cold-0"))
    folder = RunFolder(Path("cold-0"))
    ((scan, _),) = folder.results()
    results = sum((folder.out / name).stat().st_size for name in scan.files.values())
    hidden = sum(each.stat().st_size for each in folder.state.glob(f"{scan.key}.*"))
    sizes = (f"{size / 1e6:.2f}" for size in (results, hidden, cube.stat().st_size))
    yield "Its results; its hidden files; the scan", f"{'; '.join(sizes)} MB"
    yield "`segment`: one cube", str(octopacs("segment", cube))
    yield "`segment`: 128 x 1024 x 512", str(octopacs("segment", write_phantom(LARGEST, Path())))


def other_files(cube: Path) -> Iterator[Row]:
    volume = read_scan(cube).volume
    spacing = volume.raster.between_mm, volume.raster.axial_mm, volume.raster.lateral_mm
    Path("a.vol").write_bytes(vol(volume.bscans, spacing))
    yield "`analyze`: a .vol file", str(octopacs("analyze", "a.vol"))
    Path("a.e2e").write_bytes(e2e(*[(volume.bscans, spacing, b"R")] * _SERIES))
    Path("e2e.csv").write_text(f"path,lateral_mm\na.e2e,{spacing[2]}")
    cost = octopacs("analyze", "a.e2e", "--manifest", "e2e.csv")
    yield f"`analyze`: an .e2e file of {_SERIES} cubes", str(cost)
    (mixed := Path("mixed")).mkdir()
    shutil.copy(cube, mixed)
    for k in range(_NOT_SCANS):
        save(photograph(), mixed / f"{k}.dcm")
        for suffix in ("txt", "jpg", "xml", "pdf"):
            (mixed / f"{digest_of(k)}x.{suffix}").write_bytes(bytes(1000))
    name = f"a cube among {_NOT_SCANS:,} DICOM photographs and {4 * _NOT_SCANS:,} other files"
    yield f"`analyze`: {name}", str(octopacs("analyze", mixed))


def strip_tables() -> tuple[Path, Path]:
    """Write strips of a phantom, and list them once with both labels and once as healthy."""
    volume, rng, rows = phantom_of(SMALLEST), np.random.default_rng(0), []
    for k in range(_STRIPS):
        bscans = volume.bscans[19:30] ^ rng.integers(0, 8, (11, *SMALLEST[1:]), np.uint8)
        save(build_tomogram(replace(volume, bscans=bscans)), Path(f"strip-{k}.dcm"))
        rows.append(f"strip-{k}.dcm,{k},{20 + k}")
    labeled, healthy = Path("labeled.csv"), Path("healthy.csv")
    labels = (f"{row},{label}" for row, label in zip(rows, cycle(["ms", "healthy"])))
    labeled.write_text("\n".join(["path,subject,age,label", *labels]))
    healthy.write_text("\n".join(["path,subject,age", *rows]))
    return labeled, healthy


def simulated_run(base: RunFolder, eyes: int) -> Path:
    """Make a finished run by varying one scan's maps. Every third person's GCIPL is thinned."""
    folder, rng, scans = RunFolder(Path(f"run-{eyes}")), np.random.default_rng(0), []
    scan, record = next(base.results())
    with np.load(base.part(scan.key, "layers.npz")) as arrays:
        maps = EyeMaps.from_arrays(arrays)
    with folder.locked():
        for k in range(eyes):
            person, key, coarse = k // 2, digest_of(k), rng.normal(1, 0.04, (7, 7, 7))
            factors = ndimage.zoom(coarse, np.divide(maps.layers_um.shape, 7), order=1)
            factors *= rng.normal(1, 0.06, (7, 1, 1))
            factors[1] *= 1 if person % 3 else 0.9
            varied = replace(maps, layers_um=maps.layers_um * factors)
            np.savez_compressed(folder.part(key, "layers.npz"), **varied.arrays())
            folder.save(key, record.model_copy(update={"digest": key}))
            who = {"subject": str(person), "group": "healthy" if person % 3 else "ms"}
            scans.append(scan.model_copy(update=who | {"key": key, "age": 20.0 + 7 * person % 50}))
        folder.finish(scans)
    return folder.out


def cohorts(cohort: Path | None) -> Iterator[Row]:
    labeled, healthy = strip_tables()
    strips = f"{_STRIPS} DICOM strips"
    cost = octopacs("ms", "fit", cohort or labeled)
    yield f"`ms fit`: {'the cohort of DICOM files' if cohort else strips}", str(cost)
    yield f"`reference fit`: {strips}", str(octopacs("reference", "fit", healthy))
    small, large = (simulated_run(RunFolder(Path("cold-0")), eyes) for eyes in (30, 150))
    yield "`ms fit`: a run of 30 cubes", str(octopacs("ms", "fit", small))
    yield "`ms fit`: a run of 150 cubes", str(octopacs("ms", "fit", large))
    yield "`ms evaluate`: a run of 30 cubes", str(octopacs("ms", "evaluate", small))
    yield "`reference fit`: a run of 100 healthy cubes", str(octopacs("reference", "fit", large))


def many_files(cubes: list[Path], number: int, jobs: int | None) -> Iterator[Row]:
    scans, options = copies(cubes, number, "scans"), ["--jobs", jobs] if jobs else []
    wall_s, cpu_s = map(
        float, subprocess.check_output([sys.executable, "-c", _SEGMENT, scans]).split()
    )
    yield f"Segmentation of {number} cubes", f"{wall_s:.0f} s; {cpu_s:.0f} s of CPU"
    first, again = (
        octopacs("analyze", scans, "--objects", "none", *options, out="out") for _ in "12"
    )
    yield "`analyze --objects none`", f"{first.wall_s:.0f} s; {first.cpu_s:.0f} s of CPU"
    yield "Their ratio", f"{first.wall_s / wall_s:.2f}; {first.cpu_s / cpu_s:.2f}"
    yield "The largest process", f"{first.peak_mb:.0f} MB"
    yield "The same command again", str(again)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cubes", nargs="*", type=os.path.abspath, help="dry, and of known direction"
    )
    parser.add_argument("--cohort", type=os.path.abspath, help="a table of labelled DICOM files")
    parser.add_argument("--many", type=int, metavar="COUNT")
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    with TemporaryDirectory() as work, chdir(work):
        cubes = [*map(Path, given.cubes)] or [write_phantom(SMALLEST, Path())]
        if given.many:
            rows = [*many_files(cubes, given.many, given.jobs)]
        else:
            rows = [*one_cube(cubes[0]), *other_files(cubes[0]), *cohorts(given.cohort)]
    print(tabulate(rows, ["Command and input", "Cost"], "github"))


if __name__ == "__main__":
    main()
