"""Find the band of a B-scan that holds the retina, so that the network runs on that alone."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from ai.network.design import Design

_CELL = (4, 16)  # rows and columns that are averaged, to find the retina through speckle
# Brightness runs from 0 at the noise floor to 1 at the RPE. An oedematous inner retina is dim.
_DIM, _BRIGHT = 0.25, 0.5
_ABOVE, _BELOW = 24, 20  # rows kept above the dim tissue, and below the bright
_OUTLIER_ROWS = 12  # a column this far from the fitted curve has half its weight
_WIDEN_BY = 64  # rows a step; a whole frame's empty depths can be mistaken for retina


@dataclass(frozen=True)
class Band:
    """A strip of a B-scan: rows `top` to `bottom`, moved down in each column by `curve`."""

    top: int
    bottom: int
    curve: NDArray[np.float32] | None = None  # (columns,); None for a rectangle inside the frame

    def cut(self, slices: NDArray[np.float32]) -> NDArray[np.float32]:
        """Extract the band from (slices, rows, columns). Pixels outside the frame are 0."""
        if self.curve is None:
            return slices[:, self.top : self.bottom]
        rows = np.arange(self.top, self.bottom, dtype=np.float32)[:, None] + self.curve
        return sample(slices, rows, np.arange(len(self.curve), dtype=np.float32))

    def paste(self, values: NDArray[np.float32], frame_rows: int) -> NDArray[np.float32]:
        """Put the band's values (rows, columns) back into a full frame, with 0 elsewhere."""
        frame = np.zeros((frame_rows, values.shape[1]), np.float32)
        if self.curve is None:
            frame[self.top : self.bottom] = values
            return frame
        first = max(0, int(self.top + self.curve.min()) - 1)
        rows = np.arange(first, min(frame_rows, self.bottom + self.curve.max()), dtype=np.float32)
        if len(rows):
            columns = np.arange(len(self.curve), dtype=np.float32)
            inside = self.from_frame(rows[:, None])
            frame[first : first + len(rows)] = sample(values[None], inside, columns)[0]
        return frame

    def to_frame(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Convert row coordinates in the band to those of the whole frame."""
        return rows + self._offset()

    def from_frame(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Convert row coordinates in the whole frame to those of the band."""
        return rows - self._offset()

    def widened(self, frame_rows: int, *, up: bool, down: bool) -> "Band":
        """Return a band that is taller on the given sides, where the frame has more rows."""
        top, bottom = self.top - _WIDEN_BY * up, self.bottom + _WIDEN_BY * down
        if self.curve is None:
            return Band(max(0, top), min(frame_rows, bottom))
        return replace(
            self,
            top=top if self.top + self.curve.max() > 0 else self.top,
            bottom=bottom if self.bottom + self.curve.min() < frame_rows else self.bottom,
        )

    def __len__(self) -> int:
        return self.bottom - self.top

    def _offset(self) -> NDArray[np.float32]:
        return np.asarray(self.top + (0 if self.curve is None else self.curve), np.float32)


def flattened_band(image: NDArray[np.float32], design: Design) -> Band:
    """Fit a band along a parabola through the bright tissue of a prepared B-scan.

    A parabola removes the tilt and the curve of the eye's wall, but cannot follow a lesion.
    """
    height, width = image.shape
    size = min(_CELL[0], height), min(_CELL[1], width)
    cells = functional.avg_pool2d(torch.from_numpy(image)[None], size)[0].numpy()
    rows, columns = (
        (np.arange(count) + 0.5) * side - 0.5 for count, side in zip(cells.shape, size, strict=True)
    )
    excess = (cells - _BRIGHT).clip(0)
    mass = excess.sum(0)
    if np.count_nonzero(mass) < 4:
        return Band(0, design.input_shape(height, width)[0], np.zeros(width, np.float32))
    centers, weight = rows @ excess / mass.clip(1e-6), (mass / np.median(mass[mass > 0])).clip(0, 1)
    residual = np.zeros_like(centers)
    for _ in range(3):
        parabola = np.polyfit(columns, centers, 2, w=weight / np.hypot(1, residual / _OUTLIER_ROWS))
        residual = centers - np.polyval(parabola, columns)
    # Clip the parabola, which would run far away where the retina leaves the frame.
    curve = np.polyval(parabola, np.arange(width)).clip(-height / 2, 1.5 * height)
    flat = rows[:, None] - curve[columns.astype(int)]
    is_tissue = np.minimum(cells[:-1], cells[1:]) > _DIM  # two cells tall, unlike the hyaloid
    # Take the second cell from each end, so that one floater or one speck does not count.
    top = int(np.sort([*flat[:-1][is_tissue], *flat[excess > 0]])[1]) - _ABOVE
    bottom = int(np.sort(flat[excess > 0])[-2]) + _BELOW
    spare = design.input_shape(bottom - top, width)[0] - (bottom - top)
    return Band(top - spare // 2, bottom + spare - spare // 2, curve.astype(np.float32))


def sample(
    images: NDArray[np.float32], rows: NDArray[np.float32], columns: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Interpolate (images, rows, columns) linearly at the given coordinates; 0 outside them."""
    _, height, width = images.shape
    grid = np.empty((1, *rows.shape, 2), np.float32)
    grid[..., 0], grid[..., 1] = (2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1
    source = torch.from_numpy(images)[None]
    return functional.grid_sample(source, torch.from_numpy(grid), align_corners=False)[0].numpy()
