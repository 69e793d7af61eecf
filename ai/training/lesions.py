"""Synthetic subretinal fluid and RPE elevation, opened up inside traced retinas.

No public B-scan has both these lesions and traced layers, and only fifteen show subretinal fluid.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import BM, ILM, ISE_OS, ISM_ISE, OPL_ONL
from ai.datasets.example import May

Field = NDArray[np.float64]


@dataclass(frozen=True)
class Lesion:
    """Each array has the crop's shape."""

    rows: Field  # the source row of each pixel, with the retina lifted
    share: Field  # of each pixel that the lesion fills
    texture_rows: Field  # source rows in the vitreous, which lend the lesion their noise
    brightness: float
    certain: May
    unsure: NDArray[np.bool_]  # pixels that an outline might take in or leave out

    def label(self, fluid: NDArray[np.uint8]) -> NDArray[np.uint8]:
        either = np.where(self.unsure, fluid | self.certain, fluid)
        return np.where(self.share > 0.5, self.certain, either).astype(np.uint8)


def open_lesion(y: Field, surfaces: Field, rng: np.random.Generator) -> Lesion:
    """Take the source row of each pixel, and the highest place of each surface in each column."""
    is_srf = rng.random() < 0.45
    if is_srf:
        floor, brightness = surfaces[ISE_OS] - 0.7, rng.uniform(0, 0.15)
        gap = _domes(y.shape[1], 1, (12, 110), (0.1, 0.6), rng)
    else:
        is_serous = rng.random() < 0.15
        floor = surfaces[BM] - 1.5
        brightness = rng.uniform(0, 0.2) if is_serous else rng.uniform(0.35, 0.7)
        widths = (20, 60) if is_serous else (5, 35)
        count = 1 if is_serous else int(rng.integers(1, 4))
        gap = _domes(y.shape[1], count, widths, (0.2, 1), rng)
    # The outer nuclear layer gives way over a lesion, so the inner retina rises less.
    nuclear = np.maximum(surfaces[ISM_ISE] - surfaces[OPL_ONL], 1)
    squeezed = np.minimum(
        gap * rng.uniform(0, 0.4 if is_srf else 1.3), np.minimum(gap, 0.6 * nuclear)
    )
    through = ((surfaces[ISM_ISE] - gap - y) / (nuclear - squeezed)).clip(0, 1)
    above = floor - y
    return Lesion(
        rows=y + above.clip(0, gap) - squeezed * through,
        share=np.minimum(np.minimum(above, gap - above) / 2 + 0.5, gap / 2).clip(0, 1),
        texture_rows=surfaces[ILM].min() - 8 - np.abs(above),
        brightness=brightness,
        certain=May.SRF if is_srf else May.PED,
        unsure=(gap > 0.5) & (above > -2) & (above < gap + (2 if is_srf else 7)),
    )


def _domes(
    columns: int,
    count: int,
    half_width: tuple[float, float],
    slope: tuple[float, float],
    rng: np.random.Generator,
) -> Field:
    gap = np.zeros(columns)
    for _ in range(count):
        half = np.exp(rng.uniform(*np.log(half_width)))
        across = (np.arange(columns) - rng.uniform(0.1, 0.9) * columns) / half
        dome = (1 - across**2).clip(0) ** rng.uniform(0.8, 2)
        gap = np.maximum(gap, np.clip(half * rng.uniform(*slope), 3, 50) * dome)
    return gap
