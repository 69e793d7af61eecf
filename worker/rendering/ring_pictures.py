"""The image data behind a ring scan's report, stored for the visit's other reports."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, RNFL_GCL
from ai.core.npz import read_npz, write_npz
from ai.measure.ring import SegmentedCircle
from worker.rendering.overlay import rows_about, to_grayscale

FORMAT = 1  # version of the stored .npz file


@dataclass(frozen=True)
class RingPictures:
    """A circle's B-scan, cropped to the retina, with its RNFL.

    If `knows_direction`, the columns run evenly from temporal through superior, nasal and inferior.
    """

    bscan: NDArray[np.uint8]
    surfaces: NDArray[np.float32]  # rows of the ILM and the RNFL's outer edge; NaN where unreadable
    profile_um: NDArray[np.float32]  # the RNFL of each column; NaN where unreadable
    pixel_mm: NDArray[np.float64]  # axial, lateral
    knows_direction: bool

    @classmethod
    def of(cls, frames: NDArray[Any], circle: SegmentedCircle) -> "RingPictures":
        """Take a measured circle from the source's frames."""
        bscan, lines = circle.along(frames), circle.surfaces
        rows = rows_about(lines[[ILM, BM]], circle.axial_mm)
        return cls(
            to_grayscale(bscan[rows]),
            (lines[[ILM, RNFL_GCL]] - rows.start).astype(np.float32),
            circle.profile_um.astype(np.float32),
            np.array([circle.axial_mm, circle.circle.lateral_mm(bscan.shape[1])]),
            circle.circle.start_deg is not None,
        )

    def to_npz(self) -> bytes:
        """Serialize to the bytes of a compressed .npz file."""
        return write_npz({"ring_format": FORMAT} | vars(self))

    @classmethod
    def load_npz(cls, source: Path | bytes) -> "RingPictures":
        """Load from an .npz file, given as a path or as bytes."""
        stored = read_npz(source)
        return cls(**{each.name: stored[each.name][()] for each in fields(cls)})
