"""Measure the F-shape method at the paper's size: its error, speed and memory.

Usage: python -m benchmarks.fshape CUBE.dcm
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ai.fshape.atlas import estimate_atlas
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.recipe import FShapeRecipe
from ai.fshape.region import MAX_SIDE_MM, Region
from ai.fshape.registration import on_device, register
from ai.network.hardware import best_device
from benchmarks.simulation import Variation, diffuse, focal, real_eye
from tests.support import dense

REGION = Region(width_mm=MAX_SIDE_MM, height_mm=MAX_SIDE_MM, symmetric=False)
RECIPE = FShapeRecipe()
EYES = 72


def rms(values: NDArray[np.float64]) -> float:
    return float(np.sqrt(np.square(values).mean()))


def recovery(real: EyeMaps) -> None:
    """Print how well registration recovers a known thinning, beside plain subtraction."""
    template, rng = REGION.fshape(real), np.random.default_rng(0)
    for name, thinning in {"20% everywhere": diffuse(0.2), "20% focal": focal(0.2)}.items():
        true, errors = template.signal.numpy() * thinning(*REGION.mesh()[0].T), []
        for _ in range(8):
            eye = REGION.fshape(Variation(0.3, spread=0, noise_um=0).eye(real, thinning, rng))
            found = register(template, eye, RECIPE), (template.signal - eye.signal).numpy()
            errors.append([rms(each - true) for each in found])
        registered, subtracted = np.mean(errors, 0)
        print(f"{name}: error {registered:.2f} um rms; by subtraction {subtracted:.2f}", flush=True)


def speed(real: EyeMaps) -> None:
    """Time an atlas and one registration, and compare that with the dense reference method."""
    rng = np.random.default_rng(0)
    *eyes, new = (
        REGION.fshape(Variation(0.3).eye(real, diffuse(0.15 * (k % 2 == 0)), rng))
        for k in range(EYES + 1)
    )
    started = time.perf_counter()
    template = estimate_atlas(eyes, RECIPE)
    seconds = time.perf_counter() - started
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Atlas of {EYES} eyes: {seconds:.0f} s; the process's peak memory {peak_gb:.2f} GB")
    started = time.perf_counter()
    found = register(template, new, RECIPE)
    middle = time.perf_counter()
    print(f"A new eye: {middle - started:.2f} s", flush=True)
    reference = dense.register(on_device(template), on_device(new), RECIPE)
    seconds = time.perf_counter() - middle
    print(
        f"The dense reference: {seconds:.0f} s, {seconds / (middle - started):.0f} times as long; "
        f"residuals differ by {rms(found - reference):.3f} um rms"
    )


def main(cube: Path) -> None:
    real, vertices = real_eye(cube), len(REGION.mesh()[0])
    print(
        f"Simulated eyes of {vertices} vertices; {best_device()}, {torch.get_num_threads()} threads"
    )
    recovery(real)
    speed(real)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
