"""Decode ordered, sub-pixel surfaces from the network's class probabilities.

A surface is a row coordinate for each column, and row r is the centre of pixel r.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

_WINDOW = 4  # rows on each side of a boundary that refine it
_DOUBT_WINDOW = 16
_MIN_LOG_P = -12.0  # so that no single pixel can veto a path
_NEGLIGIBLE_LOG_P = -30.0  # smaller values make denormals, which are slow
_MAX_STEP = 6  # rows from one column to the next; a larger step is a break
_UNSURE_ROWS = 1.5  # a surface with more doubt than this is unsure


def decode(log_p: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Decode log-probabilities (regions, rows, columns), whose regions are in order from the top.

    Return the surfaces (regions - 1, columns), each column's two confidences, and each surface's
    doubt. Doubt is its uncertainty: the number of rows over which the probability passes from above
    the surface to below it.

    A confidence is a mean probability over the rows where retina is either labelled or likely. The
    first is that of the decoded labels, and the second only that of retina against background.
    """
    # Far from the retina, dark sclera and vitreous look alike: either is just "outside".
    bounded = log_p.clamp(min=_MIN_LOG_P)
    bounded[0] = bounded[-1] = torch.logaddexp(log_p[0], log_p[-1]).clamp(min=_MIN_LOG_P)
    starts = _best_starts(bounded)
    p = log_p.clamp(min=_NEGLIGIBLE_LOG_P).exp_()
    above = p[:-1].clone()
    for k in range(1, len(above)):
        above[k] += above[k - 1]
    rows, near, inside = _around(above, starts, _WINDOW)
    shift = ((near - (rows < starts[:, None]).float()) * inside).sum(1)
    surfaces = (starts - 0.5 + shift).cummax(0).values

    _, near, inside = _around(above, surfaces.ceil().long(), _DOUBT_WINDOW)
    return surfaces, _confidence(p, starts), (near * (1 - near) * inside).sum(1)


def _around(values: Tensor, middles: Tensor, reach: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows about each surface, the values there, and which rows are in the image."""
    rows = middles[:, None] + torch.arange(-reach, reach, device=middles.device)[:, None]
    clamped = rows.clamp(0, values.shape[1] - 1)
    return rows, values.gather(1, clamped), rows == clamped


def _confidence(p: Tensor, starts: Tensor) -> Tensor:
    steps = starts.new_zeros(p.shape[1] + 1, p.shape[2])
    labels = steps.scatter_add_(0, starts, torch.ones_like(starts)).cumsum(0)[:-1]
    is_retina, outside = (labels > 0) & (labels < len(starts)), p[0] + p[-1]
    counted = is_retina | (outside < 0.5)
    agreed = torch.stack([p.gather(0, labels[None])[0], (is_retina.float() - outside).abs_()])
    return (agreed * counted).sum(1) / counted.sum(0).clamp(min=1)


def step_offsets(membrane: NDArray[np.float32]) -> NDArray[np.float32]:
    """The rows by which Bruch's membrane has stepped below the line that most of it follows.

    The real membrane has no steps, so where this is not 0 the surface may lie on something else,
    such as the sclera.
    """
    steps = np.diff(membrane, prepend=membrane[0])
    offset = (steps * (np.abs(steps) > _MAX_STEP)).cumsum()
    offset -= np.median(offset)
    return np.asarray(offset * (np.abs(offset) > _MAX_STEP))


def local_step_offsets(
    membrane: NDArray[np.float32], doubt: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Like `step_offsets`, but a step in a stretch of high doubt affects only that stretch.

    Under a lesion the membrane can fall abruptly and come back gently, or the reverse. The columns
    beyond, of which the network is sure, are then still right.
    """
    stretches, _ = ndimage.label(ndimage.maximum_filter1d(doubt > _UNSURE_ROWS, 9))
    is_step = np.abs(np.diff(membrane, prepend=membrane[0])) > _MAX_STEP
    is_broken = np.isin(stretches, stretches[is_step]) & (stretches > 0)
    if is_broken.all():
        return step_offsets(membrane)
    sure = np.flatnonzero(~is_broken)
    bridged = np.interp(np.arange(len(membrane)), sure, membrane[sure]).astype(np.float32)
    offset = membrane - bridged
    return np.asarray(step_offsets(bridged) + offset * (np.abs(offset) > _MAX_STEP))


def _best_starts(log_p: Tensor) -> Tensor:
    """The first row of each region after the top one, on the likeliest path down each column.

    Starting region k + 1 at row b gains the sum, over the rows above b, of log p_k - log p_k+1.
    The best ordered choice of starts is therefore a chain of running maxima.
    """
    regions, rows, columns = log_p.shape
    gains = log_p.new_zeros(regions - 1, columns, rows + 1)  # a scan is quickest on the last axis
    gains[..., 1:] = (log_p[:-1] - log_p[1:]).mT
    best = torch.zeros_like(gains[0])
    choices = []
    for gain in gains.cumsum_(2):
        best, choice = (best + gain).cummax(1)
        choices.append(choice)
    starts = [choices.pop()[:, -1:]]
    for choice in reversed(choices):
        starts.append(choice.gather(1, starts[-1]))
    return torch.cat(starts[::-1], 1).T.contiguous()
