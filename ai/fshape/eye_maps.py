"""The thickness maps that the classifier takes from an eye, both in fitting and in scoring."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Layer
from ai.core.findings import is_wet
from ai.measure.fluid import fluid_volumes, is_wet_where_unread
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina


class NotAssessableError(Exception):
    """Raised for an eye that cannot be given an MS score. The message says why."""


@dataclass(frozen=True)
class EyeMaps:
    """An eye's thickness map for each layer, with coordinates about the fovea."""

    frame: FovealFrame  # x is nasal in either eye, so left eyes are mirrored
    layers_um: NDArray[np.float64]  # (7, B-scans, columns); NaN where unreadable

    @classmethod
    def of(cls, retina: Retina) -> "EyeMaps":
        """Take the maps from a segmented retina. Raise NotAssessableError if it may be wet."""
        check_dry(retina)
        return cls(retina.frame, np.stack([retina.thickness(k, k + 1) for k in range(len(Layer))]))

    def thickness(self, layer: Layer) -> Map:
        return np.asarray(self.layers_um[list(Layer).index(layer)])

    def height(self) -> Map:
        """The ILM's height above Bruch's membrane, in µm, which is free of the scan's tilt."""
        return np.asarray(self.layers_um.sum(0))

    def is_scanned(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each point, in mm from the fovea, lies inside the scan, readable or not."""
        return np.isfinite(self.frame.sample(np.ones(self.layers_um.shape[1:]), x, y))


def check_dry(retina: Retina) -> None:
    """Raise NotAssessableError if the eye has fluid, or may have some where it is unreadable."""
    if is_wet(fluid_volumes(retina)):
        raise NotAssessableError("There is fluid in or under the retina, which distorts GCIPL.")
    if is_wet_where_unread(retina):
        raise NotAssessableError("There may be fluid where the scan is unreadable.")
