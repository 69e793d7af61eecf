"""The thickness maps that the classifier takes from an eye, both in fitting and in scoring."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Layer
from ai.core.checkpoints import Arrays
from ai.core.findings import is_wet
from ai.core.volume import Raster
from ai.measure.fluid import fluid_volumes, is_wet_where_unread
from ai.measure.maps import FovealFrame, Map
from ai.measure.retina import Retina

_STEP_UM = 1 / 16  # of a stored thickness, whose error is at most half of it


class NotAssessableError(Exception):
    """Raised for an eye that cannot be given an MS score. The message says why."""


@dataclass(frozen=True)
class EyeMaps:
    """An eye's thickness map for each layer, with coordinates about the fovea."""

    frame: FovealFrame  # x is nasal in either eye, so left eyes are mirrored
    layers_um: NDArray[np.floating]  # (7, B-scans, columns); NaN where unreadable

    @classmethod
    def of(cls, retina: Retina) -> "EyeMaps":
        """Take the maps from a segmented retina. Raise NotAssessableError if it may be wet."""
        check_dry(retina)
        return cls(retina.frame, np.stack([retina.thickness(k, k + 1) for k in range(len(Layer))]))

    def arrays(self) -> Arrays:
        """Return the stored form, which a run of `analyze` and a cohort's checkpoints hold.

        Each thickness is a whole number of steps, from 1, or 0 if it is unknown. `layer_bytes` has
        the low bytes, then the high bytes, of its difference from the last column, modulo 2 ** 16.
        That deflates to about a tenth of float32.
        """
        steps = np.nan_to_num((self.layers_um / _STEP_UM).round().clip(0, 0xFFFE) + 1)
        differences = np.diff(steps.astype(np.uint16), prepend=np.uint16(0))
        place = {"center": self.frame.center, **vars(self.frame.raster)}
        coded = np.stack([differences, differences >> 8]).astype(np.uint8)
        return {"layer_bytes": coded} | {name: np.array(value) for name, value in place.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "EyeMaps":
        """Read what `arrays` gives, or the float32 `layers_um` that an older run has instead."""
        raster = Raster(**{each.name: arrays[each.name].item() for each in fields(Raster)})
        frame = FovealFrame(raster, *arrays["center"].tolist())
        if "layers_um" in arrays:
            return cls(frame, arrays["layers_um"])
        low, high = arrays["layer_bytes"].astype(np.uint16)
        steps = (low | high << 8).cumsum(-1, np.uint16).astype(np.float32)
        return cls(frame, np.where(steps, (steps - 1) * _STEP_UM, np.float32("nan")))

    def thickness(self, layer: Layer) -> Map:
        return np.asarray(self.layers_um[list(Layer).index(layer)], np.float64)

    def height(self) -> Map:
        """The ILM's height above Bruch's membrane, in µm, which is free of the scan's tilt."""
        return np.asarray(self.layers_um.sum(0, np.float64))

    def is_scanned(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each point, in mm from the fovea, lies inside the scan, readable or not."""
        return np.isfinite(self.frame.sample(np.ones(self.layers_um.shape[1:]), x, y))


def check_dry(retina: Retina) -> None:
    """Raise NotAssessableError if the eye has fluid, or may have some where it is unreadable."""
    if is_wet(fluid_volumes(retina)):
        raise NotAssessableError("There is fluid in or under the retina, which distorts GCIPL.")
    if is_wet_where_unread(retina):
        raise NotAssessableError("There may be fluid where the scan is unreadable.")
