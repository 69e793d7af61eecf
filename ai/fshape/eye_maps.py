"""All that the classifier needs of an eye. Fitting and scoring admit eyes by the same rules."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Layer
from ai.core.findings import is_wet
from ai.measure.fluid import fluid_volumes, is_wet_where_unread
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina


class NotAssessableError(Exception):
    """Its text says why the eye has no score."""


@dataclass(frozen=True)
class EyeMaps:
    frame: FovealFrame  # whose x is nasal in either eye, which mirrors the left ones
    layers_um: NDArray[np.float64]  # (7, B-scans, columns); NaN where unreadable

    @classmethod
    def of(cls, retina: Retina) -> "EyeMaps":
        check_dry(retina)
        return cls(retina.frame, np.stack([retina.thickness(k, k + 1) for k in range(len(Layer))]))

    def thickness(self, layer: Layer) -> Map:
        return np.asarray(self.layers_um[list(Layer).index(layer)])

    def height(self) -> Map:
        """Of the ILM above Bruch's membrane, which removes the scan's tilt."""
        return np.asarray(self.layers_um.sum(0))

    def is_scanned(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.isfinite(self.frame.sample(np.ones(self.layers_um.shape[1:]), x, y))


def check_dry(retina: Retina) -> None:
    if is_wet(fluid_volumes(retina)):
        raise NotAssessableError("There is fluid in or under the retina, which distorts GCIPL.")
    if is_wet_where_unread(retina):
        raise NotAssessableError("There may be fluid where the scan is unreadable.")
