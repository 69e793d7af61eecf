"""A segmented scan that passed quality."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.measure.maps import FovealFrame, Map
from ai.segmentation.result import Readable, Segmentation
from ai.segmentation.signal import NO_NOISE_DB


@dataclass(frozen=True)
class Retina:
    segmentation: Segmentation
    readable: Readable
    frame: FovealFrame

    def signal_db(self) -> float | None:
        """Of the median A-scan. None if the image shows no background noise to judge it by."""
        median = float(np.median(self.segmentation.signal_db))
        return round(median, 1) if median < NO_NOISE_DB - 1 else None

    def labels(self) -> NDArray[np.uint8]:
        return self.segmentation.labels(self.readable)

    def thickness(self, top: int, bottom: int) -> Map:
        """Between two surfaces, along the beam, in µm. NaN where either is not readable."""
        surfaces = self.segmentation.surfaces
        rows = (surfaces[:, bottom] - surfaces[:, top]).astype(np.float64)
        known = self.readable.between(top, bottom)
        return np.where(known, rows * self.frame.raster.axial_mm * 1000, np.nan)
