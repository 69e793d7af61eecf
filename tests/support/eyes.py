"""Simulated thickness maps, for the classifier's tests."""

import numpy as np

from ai.core.volume import Raster
from ai.fshape.cohort import Cohort, CohortEye
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.region import Region
from ai.measure.maps import FovealFrame

STRIP = Region(width_mm=3.0, height_mm=0.25, symmetric=False, step_mm=0.125)


def eye(thickness=1.0, shift_mm=0.0, bscans=9, tilt=0.0, *, angle_deg=0.0, pit=0.0):
    """`thickness` scales GCIPL, and may be a function of x and y. `pit` warps the eye radially."""
    frame = FovealFrame(Raster(0.1, 0.004, 0.05, angle_deg), (bscans - 1) / 2, 60)
    x, y = frame.positions((bscans, 121))
    stretch = 1 + pit * np.exp(-(x**2 + y**2) / 1.5**2)
    x, y = stretch * x - shift_mm, stretch * y
    r = np.hypot(x, y)
    ring = (1 - np.exp(-((r / 0.55) ** 2))) * (40 + 45 * np.exp(-(((r - 1.1) / 0.9) ** 2)))
    gcipl = (thickness(x, y) if callable(thickness) else thickness) * (8 + ring) + tilt * y
    other = (220 + 1.4 * ring - gcipl) / 6
    return EyeMaps(frame, np.stack([other, gcipl, *[other] * 5]))


def cohort(people=10, eyes_each=1, thinning=0.25, **options):
    """Every second person has MS."""
    rng, eyes = np.random.default_rng(0), []
    for k in range(people):
        own = rng.normal(1 - thinning * (k % 2), 0.03)
        for _ in range(eyes_each):
            maps = eye(rng.normal(own, 0.003), rng.normal(0, 0.05))
            eyes.append(CohortEye(f"{k}.dcm", f"p{k}", bool(k % 2), "heidelberg", maps))
    return Cohort(eyes, STRIP, **options)
