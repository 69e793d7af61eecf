"""What the segmenter finds in a stack of B-scans."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.anatomy import BM, Layer


@dataclass(frozen=True)
class Segmentation:
    """Everything lies on the pixels of the B-scans that were given."""

    surfaces: NDArray[np.float32]  # (B-scans, 8, columns): ordered rows
    fluid: NDArray[np.uint8]  # (B-scans, rows, columns): 0, or 1 + the index in Fluid
    confidence: NDArray[np.float32]  # (B-scans, columns): 0 to 1
    intact: NDArray[np.bool_]  # (B-scans, columns): False where a surface is cut off or broken
    signal_db: NDArray[np.float32]  # (B-scans, columns): contrast over noise
    has_layers: bool = True  # False from a model of fluid alone, whose surfaces mean nothing

    @property
    def rows(self) -> int:
        return int(self.fluid.shape[1])

    @property
    def trust(self) -> NDArray[np.float32]:
        """The confidence in the surfaces."""
        return self.confidence * self.intact

    def labels(
        self, readable: NDArray[np.bool_], fluid_readable: NDArray[np.bool_]
    ) -> NDArray[np.uint8]:
        """The label volume, in the order of SEGMENTS, blank in the A-scans that are not readable.

        Fluid replaces the layer that it lies in.
        """
        labels = np.stack([layer_labels(each, self.rows) for each in self.surfaces])
        shown = (self.fluid > 0) & fluid_readable[:, None]
        return np.where(shown, self.fluid + np.uint8(len(Layer)), labels * readable[:, None])


def layer_labels(surfaces: NDArray[np.float32], rows: int) -> NDArray[np.uint8]:
    """1 to 7 in one B-scan's layers. A pixel that a surface crosses goes to the layer below."""
    passed = np.arange(rows)[:, None] + 0.5 > surfaces[:, None]
    labels: NDArray[np.uint8] = passed.sum(0, dtype=np.uint8) * ~passed[BM]
    return labels
