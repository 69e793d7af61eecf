"""Windows that follow the retina, which the decoder's finest levels are confined to.

Those levels are over half of the arithmetic, and a curved retina fills under half of its band.
A coarser side output says where it lies. The levels above still see the whole band.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from ai.anatomy import REGIONS

GUIDE_LEVEL = 2
_CELL = 1 << GUIDE_LEVEL  # pixels. Every length below is in cells.
_WIDTH, _OVERLAP = 36, 1
_MARGIN = 2  # above the retina and below it
_HEIGHT_STEP = 2  # oneDNN builds its kernels anew for each size
_LEAST_OUTSIDE = 0.8  # the probability under which a cell may be retina
_CERTAIN = 30.0

Fine = Callable[[slice, slice], Tensor]  # rows and columns of cells, to their pixels' logits


def in_windows(guide: Tensor, fine: Fine) -> Tensor:
    """One B-scan's logits (classes, rows, columns), from those of its cells."""
    classes, rows, columns = guide.shape
    may_be_retina = _outside(guide) < _LEAST_OUTSIDE
    logits = torch.zeros(classes, rows * _CELL, columns * _CELL)
    logits[REGIONS] = _CERTAIN  # dry
    for seen, kept in _strips(columns):
        span = _rows_around(may_be_retina[:, seen])
        part = fine(span, seen)
        if _is_cut(part, span, rows):
            part = fine(span := slice(0, rows), seen)
        strip, (top, bottom) = logits[..., _pixels(kept)], (span.start * _CELL, span.stop * _CELL)
        strip[0, :top] = strip[REGIONS - 1, bottom:] = _CERTAIN
        strip[:, top:bottom] = part[..., _pixels(kept, seen.start)]
    return logits


def _strips(columns: int) -> list[tuple[slice, slice]]:
    """The columns that each sees, which are equally many, and those that it answers for."""
    count = math.ceil(columns / _WIDTH)
    width = min(columns, math.ceil(columns / count) + 2 * _OVERLAP)
    kept = [slice(*ends) for ends in pairwise(columns * k // count for k in range(count + 1))]
    starts = [max(0, min(each.start - _OVERLAP, columns - width)) for each in kept]
    return [(slice(at, at + width), each) for at, each in zip(starts, kept, strict=True)]


def _rows_around(may_be_retina: Tensor) -> slice:
    """All of them, where the guide sees no retina."""
    rows, found = len(may_be_retina), may_be_retina.any(1).nonzero()[:, 0].tolist()
    if not found:
        return slice(0, rows)
    top, bottom = max(0, found[0] - _MARGIN), min(rows, found[-1] + 1 + _MARGIN)
    height = min(rows, bottom - top + (top - bottom) % _HEIGHT_STEP)
    return slice(top := min(top, rows - height), top + height)


def _is_cut(part: Tensor, span: slice, rows: int) -> bool:
    """Whether the retina comes within a cell of an edge that is not the band's, or is missed."""
    is_missed = (_outside(part[:, ::_CELL, ::_CELL]) > 0.5).all(0).float().mean() > 0.5
    if is_missed and span != slice(0, rows):
        return True
    edges = [part[:, :_CELL]] * (span.start > 0) + [part[:, -_CELL:]] * (span.stop < rows)
    return any((_outside(edge) < 0.5).any() for edge in edges)


def _outside(logits: Tensor) -> Tensor:
    p = logits[:REGIONS].softmax(0)
    return p[0] + p[-1]


def _pixels(cells: slice, origin: int = 0) -> slice:
    return slice((cells.start - origin) * _CELL, (cells.stop - origin) * _CELL)
