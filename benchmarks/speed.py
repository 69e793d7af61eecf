"""Time the paper's network, our segmentation, each stage of a job, and C-STORE to PACS.

Usage: python -m benchmarks.speed [--orthanc] [--rounds N] [CUBE.dcm...]
"""

import gc
import platform
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import torch
import typer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from ai.analyses import analyzer as analysis
from ai.analyses import measuring
from ai.analyses.stored_cube import StoredCube
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.core.volume import Volume
from ai.network.design import Design
from ai.network.mdan_unet import MdanUnet
from ai.quality import cube as placing
from ai.quality import scan_checks
from ai.segmentation.band_runner import pad_band
from ai.segmentation.segmenter import Segmenter
from benchmarks.cubes import SHAPES, write_phantom
from benchmarks.service import Service, memory_mb, temp_service
from benchmarks.tables import Metrics, print_columns
from dicom_io.reading.scan import read_scan
from worker.core.enums import AnalysisKind
from worker.pipeline import processing, result_objects
from worker.pipeline.result_objects import ObjectBuilder
from worker.rendering.contents import ReportStyle
from worker.storage.spool import Spool, StagedFiles

BASELINE, OURS, JOB = "Baseline, s", "Segmentation, s", "C-STORE to PACS, s"
_STAGES = {
    "Read": [(processing, "read_scan")],
    "Place and check, and the vessel pattern": [
        (scan_checks, "check_bscans"),
        (placing, "find_fovea"),
        (measuring, "place_retina"),
        (analysis, "extract_pattern"),
    ],
    "F-shape": [(analysis, "score_eye")],
    "Measure": [(measuring, n) for n in ("zone_thickness", "zone_volumes", "fluid_in_circles")],
    "Labels and pictures": [(analysis.Retina, "labels"), (ObjectBuilder, "with_pictures")],
    "SEG": [(result_objects, "build_seg")],
    "SR": [(result_objects, "build_sr")],
    "PDF": [(result_objects, "build_report")],
    "Encode, write and sync": [
        (StagedFiles, "write_object"),
        (StagedFiles, "write_arrays"),
        (StoredCube, "to_npz"),
    ],
}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@torch.inference_mode()
def baseline_s(volume: Volume, device: str, frames: int) -> float:
    """Time the paper's MDAN-UNet-16 in eager float32, on whole B-scans, one at a time.

    Its time depends on neither its weights nor the pixels, so that of the first `frames` B-scans is
    scaled up to the volume.
    """
    network = MdanUnet(16, Design()).to(device).eval()

    def run(bscans: np.ndarray) -> None:
        for bscan in bscans:
            image = torch.from_numpy(pad_band(bscan[None].astype(np.float32) / 255, Design()))[None]
            network(image.to(device))[0].regions.argmax(1).cpu()

    run(volume.bscans[:1])
    timed = volume.bscans[: frames or None]
    return seconds(partial(run, timed)) * len(volume.bscans) / len(timed)


def stages_s(path: Path, analyzer: analysis.Analyzer, folder: Path) -> Metrics:
    """Process one scan in this process, and return the seconds spent in each of `_STAGES`."""
    spent = Counter[str]()

    def timed(stage: str, step: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            started, result = time.perf_counter(), step(*args, **kwargs)
            spent[stage] += time.perf_counter() - started
            return result

        return run

    with ExitStack() as stack:
        for stage, steps in _STAGES.items():
            for owner, name in steps:
                stack.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        staged = StagedFiles(Spool(folder), 1)
        made = processing.process(path, analyzer, style=ReportStyle(frozenset(AnalysisKind)))
        for each in made.objects.values():
            staged.write_object(each)
        staged.write_arrays(made.measured.pictures), staged.write_arrays(made.segmentation.to_npz())
    return {f"- {stage}, s": spent[stage] for stage in _STAGES}


class _FlopCounter(TorchDispatchMode):
    """Counts two operations for each multiplication in a convolution or a matrix product."""

    count = 0

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if formula := flop_registry.get(op.overloadpacket):
            self.count += formula(*args, **(kwargs or {}), out_val=result)
        return result


def network_rate(segmenter: Segmenter, volume: Volume) -> Metrics:
    """Measure the network's FLOP rate on one thread, and its ratio to a plain matrix product's.

    The inputs are the batches that the segmenter really gives its engine.
    """
    engine, batches, raster = segmenter.bands.engine, [], volume.raster
    sampled = range(0, len(volume.bscans), 8 if segmenter.runtime.device == "cpu" else 1)
    with patch.object(segmenter.bands, "engine", lambda x: batches.append(x) or engine(x)):
        segmenter.segment(volume.bscans, raster.axial_mm, raster.lateral_mm, sampled)

    def run() -> None:
        for batch in batches:
            engine(batch).regions[0, 0, 0, 0].item()

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        with _FlopCounter() as flops:
            run()
        rate = flops.count / min(seconds(run) for _ in range(2))
    native = _matmul_rate(segmenter.runtime.device, getattr(torch, segmenter.runtime.precision))
    float32 = _matmul_rate(segmenter.runtime.device, torch.float32)
    torch.set_num_threads(threads)
    return {
        "Network, G operations a second": rate / 1e9,
        "- over a matrix product's in its precision": rate / native,
        "- over a matrix product's in float32": rate / float32,
    }


def _matmul_rate(device: str, precision: torch.dtype) -> float:
    side = 1024 if device == "cpu" else 8192
    a = torch.randint(0, 9, (side, side), device=device).to(precision)
    product = partial(torch.mm, a, a)
    return 2 * side**3 / min(seconds(lambda: product()[0, 0].item()) for _ in range(8))


def measure(path: Path, service: Service, rounds: int, frames: int) -> Metrics:
    """Take every measurement of one cube. The times are medians over `rounds`."""
    runtime = service.settings.models.runtime
    analyzer = analysis.Analyzer(SHIPPED_SEGMENTER, SHIPPED_CLASSIFIER, runtime)
    segmenter, volume = analyzer.segmenter, read_scan(path).volume
    device, raster = segmenter.runtime.device, volume.raster
    segment = partial(segmenter.segment, volume.bscans, raster.axial_mm, raster.lateral_mm)
    stages = partial(stages_s, path, analyzer, service.folder / "stages")
    stages(), service.job_s(path), gc.freeze()  # warm up this process and the worker
    runs = [  # interleaved, so that drift in the machine's speed affects all alike
        {BASELINE: baseline_s(volume, device, frames), OURS: seconds(segment)}
        | {JOB: service.job_s(path)}
        | stages()
        for _ in range(rounds)
    ]
    for each in runs:
        each["Times the baseline's speed"] = each[BASELINE] / each[OURS]
        each["The job apart from segmentation, s"] = each[JOB] - each[OURS]
        each["Job, as a share of the baseline"] = each[JOB] / each[BASELINE]
    medians = {name: median(each[name] for each in runs) for name in runs[0]}
    peak = {"Worker's peak memory, MB": memory_mb(service.worker_pid())}
    disk = {"Results on disk, % of the scan": 100 * service.result_bytes() / path.stat().st_size}
    print(f"{path.name}: {segmenter.runtime}", flush=True)
    return medians | peak | disk | network_rate(segmenter, volume)


def machine() -> str:
    """Describe the CPU, any GPU, and the torch version."""
    names = [e for e in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in e]
    processor = names[0].partition(": ")[2] if names else platform.machine()
    gpu = f"; {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return (
        f"{processor}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} "
        f"threads{gpu}; torch {torch.__version__}"
    )


def main(
    cubes: Annotated[list[Path] | None, typer.Argument(help="Default: synthetic cubes.")] = None,
    orthanc: Annotated[bool, typer.Option(help="Use Orthanc instead of the demo PACS.")] = False,
    rounds: int = 3,
    frames: Annotated[int, typer.Option(help="B-scans to time the baseline on; 0 for all.")] = 8,
) -> None:
    print(machine(), flush=True)
    with (
        TemporaryDirectory() as folder,
        temp_service(orthanc=orthanc) as service,
        service.started(),
    ):
        paths = cubes or [write_phantom(shape, Path(folder)) for shape in SHAPES]
        print_columns({path.stem: measure(path, service, rounds, frames) for path in paths})


if __name__ == "__main__":
    typer.run(main)
