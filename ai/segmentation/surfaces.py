"""Ordered, sub-pixel surfaces from class probabilities.

A surface is a row for each column, and row r is the centre of pixel r.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_WINDOW = 4  # rows on each side of a boundary that refine it
_DOUBT_WINDOW = 16
_LEAST_LOG_P = -12.0  # so that no single pixel can veto a path
_MOST_STEP = 6  # rows from one column to the next


def decode(log_p: Tensor) -> tuple[Tensor, Tensor]:
    """Take log-probabilities (regions, rows, columns), with the regions in order from the top.

    Return the surfaces (regions - 1, columns), and each column's confidence: the mean
    probability of the labels given, over the rows where a retina is either labelled or likely.
    """
    # Far from the retina, dark sclera and vitreous look alike: either is just "outside".
    outside = torch.logaddexp(log_p[0], log_p[-1])[None]
    starts = _best_starts(torch.cat([outside, log_p[1:-1], outside]).clamp(min=_LEAST_LOG_P))
    p = log_p.exp()
    rows = torch.arange(p.shape[1], device=p.device)[:, None]
    is_above = rows < starts[:, None]
    near = (rows + 0.5 - starts[:, None]).abs() < _WINDOW
    shift = ((p.cumsum(0)[:-1] - is_above.float()) * near).sum(1)
    surfaces = (starts - 0.5 + shift).cummax(0).values

    labels = (~is_above).sum(0)
    agreement = p.gather(0, labels[None])[0]
    counted = (is_above[-1] & ~is_above[0]) | (p[1:-1].sum(0) > 0.5)
    return surfaces, (agreement * counted).sum(0) / counted.sum(0).clamp(min=1)


def doubt_of(log_p: Tensor, surfaces: Tensor) -> Tensor:
    """The rows over which the probabilities change sides at each surface: 0 at a sharp edge."""
    above = log_p.exp().cumsum(0)[:-1]
    rows = torch.arange(log_p.shape[1], device=log_p.device)[:, None]
    return (above * (1 - above) * ((rows - surfaces[:, None]).abs() < _DOUBT_WINDOW)).sum(1)


def dropped_by(membrane: NDArray[np.float32]) -> NDArray[np.float32]:
    """The rows by which Bruch's membrane has stepped below the line that most of it follows.

    The real one has no steps, so where this is not 0 the surface may lie on something else, such
    as the sclera.
    """
    steps = np.diff(membrane, prepend=membrane[0])
    offset = (steps * (np.abs(steps) > _MOST_STEP)).cumsum()
    offset -= np.median(offset)
    return np.asarray(offset * (np.abs(offset) > _MOST_STEP))


def _best_starts(log_p: Tensor) -> Tensor:
    """The first row of each region after the top one, on the likeliest path down each column.

    Starting region k + 1 at row b gains the sum, over the rows above b, of log p_k - log p_k+1.
    The best ordered choice of starts is therefore a chain of running maxima.
    """
    gains = torch.nn.functional.pad((log_p[:-1] - log_p[1:]).cumsum(1), (0, 0, 1, 0))
    best = torch.zeros_like(gains[0])
    choices = []
    for gain in gains:
        best, choice = (best + gain).cummax(0)
        choices.append(choice)
    starts = [choices.pop()[-1:]]
    for choice in reversed(choices):
        starts.append(choice.gather(0, starts[-1]))
    return torch.cat(starts[::-1])
