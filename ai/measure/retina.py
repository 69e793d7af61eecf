"""A segmented scan that passed quality."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.measure.maps import FovealFrame, Map
from ai.segmentation.result import Segmentation
from ai.segmentation.signal import NO_NOISE_DB


@dataclass(frozen=True)
class Retina:
    segmentation: Segmentation
    readable: NDArray[np.bool_]  # (B-scans, columns)
    fluid_readable: NDArray[np.bool_]  # those A-scans, and some whose surfaces are not intact
    frame: FovealFrame

    def signal_db(self) -> float | None:
        """Of the median A-scan. None if the image shows no background noise to judge it by."""
        median = float(np.median(self.segmentation.signal_db))
        return round(median, 1) if median < NO_NOISE_DB - 1 else None

    def labels(self) -> NDArray[np.uint8]:
        return self.segmentation.labels(self.readable, self.fluid_readable)

    def thickness(self, top: int, bottom: int) -> Map:
        """Between two surfaces, along the beam, in µm."""
        surfaces = self.segmentation.surfaces
        rows = (surfaces[:, bottom] - surfaces[:, top]).astype(np.float64)
        return np.where(self.readable, rows * self.frame.raster.axial_mm * 1000, np.nan)
