"""A segmented scan with its fovea located, which every measurement is taken from."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ai.measure import zones
from ai.measure.maps import FovealFrame, Map
from ai.segmentation.result import Readable, Segmentation
from ai.segmentation.signal import median_signal_db


@dataclass(frozen=True)
class Retina:
    """A segmentation, with the masks of its readable A-scans and the position of its fovea."""

    segmentation: Segmentation
    readable: Readable
    frame: FovealFrame
    _zone_maps: dict[tuple[int, int], Map] = field(default_factory=dict, init=False, compare=False)

    def signal_db(self) -> float | None:
        """The median A-scan's signal-to-noise ratio. None if the image shows no noise."""
        return median_signal_db(self.segmentation.signal_db)

    def labels(self) -> NDArray[np.uint8]:
        return self.segmentation.labels(self.readable)

    def thickness(self, top: int, bottom: int) -> Map:
        """The thickness map between two surfaces, along the beam, in µm. NaN where unreadable."""
        surfaces = self.segmentation.surfaces
        rows = (surfaces[:, bottom] - surfaces[:, top]).astype(np.float64)
        readable = self.readable.between(top, bottom)
        return np.where(readable, rows * self.frame.raster.axial_mm * 1000, np.nan)

    def zone_map(self, top: int, bottom: int) -> Map:
        """The same thickness at the points of the zones' masks. It is sampled only once."""
        if (span := (top, bottom)) not in self._zone_maps:
            self._zone_maps[span] = self.frame.sample(self.thickness(*span), zones.X, zones.Y)
        return self._zone_maps[span]
