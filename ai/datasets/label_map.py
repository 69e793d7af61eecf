"""Derive surface bounds and allowed fluid classes from a pixel label map."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import BM, ILM, ISE_OS, ISM_ISE, Fluid, Layer
from ai.datasets.example import FAR, AllowedClasses, Bounds, unbounded


def read_label_map(
    labels: NDArray[np.uint8], segments: Collection[Layer | Fluid]
) -> tuple[Bounds, NDArray[np.uint8]]:
    """Convert one B-scan's label map, numbered as in SEGMENTS, to bounds and allowed classes.

    `segments` are those that were available for labelling; any other fluid may lie in unlabelled or
    layer pixels. If they include layers, a blank column counts as unreadable. A column whose layers
    are out of order gets no bounds.
    """
    unknown = sum(AllowedClasses[fluid] for fluid in Fluid if fluid not in segments)
    classes = [
        *[AllowedClasses.DRY | unknown] * (len(Layer) + 1),
        *(AllowedClasses[fluid] for fluid in Fluid),
    ]
    fluid = np.array(classes, np.uint8)[labels]
    highest, lowest = lesion_bounds(fluid)
    is_layer = (labels > 0) & (labels <= len(Layer))
    # A pixel that a surface crosses belongs to the layer below, as in the SEGs that we write.
    for k in range(BM + 1):
        at, _, bottom = _extent(is_layer & (labels <= k))
        highest[k, at] = np.maximum(highest[k, at], bottom + 1)
        at, top, _ = _extent(is_layer & (labels > k))
        lowest[k, at] = np.minimum(lowest[k, at], top)
    layers = labels * is_layer
    invalid = np.asarray((is_layer & (layers < np.maximum.accumulate(layers))).any(0))
    if set(Layer) <= set(segments):
        at, top, bottom = _extent((labels > 0) & is_layer.any(0))
        invalid[at] |= np.count_nonzero(labels, 0)[at] <= bottom - top  # a hole or a stray mark
        highest[ILM, at] = lowest[ILM, at] = top
        highest[BM, at] = lowest[BM, at] = bottom + 1
        highest, lowest = highest.clip(highest[ILM]), lowest.clip(None, lowest[BM])
    highest[:, invalid], lowest[:, invalid] = -FAR, FAR
    if set(Layer) & set(segments):
        fluid[:, ~labels.any(0)] = AllowedClasses.ANY
    return (highest.clip(-FAR, lowest), lowest), fluid


def lesion_bounds(fluid: NDArray[np.uint8]) -> Bounds:
    """Bound the surfaces around each lesion, by the depth at which its kind of fluid can lie."""
    highest, lowest = unbounded(fluid.shape[1])
    at, top, bottom = _extent(fluid == AllowedClasses.IRF)
    lowest[ILM, at], highest[ISM_ISE, at] = top, bottom - 2
    at, top, bottom = _extent(fluid == AllowedClasses.SRF)
    lowest[ISM_ISE, at], highest[ISE_OS, at] = top, bottom - 2
    at, top, bottom = _extent(fluid == AllowedClasses.PED)
    lowest[ISE_OS, at], highest[BM, at], lowest[BM, at] = top + 2, bottom - 2, bottom + 3
    return highest, lowest


def _extent(
    mask: NDArray[np.bool_],
) -> tuple[NDArray[np.bool_], NDArray[np.intp], NDArray[np.intp]]:
    """Return which columns a mask touches, and its first and last row in each of those."""
    at = np.asarray(mask.any(0))
    return at, mask.argmax(0)[at], len(mask) - 1 - mask[::-1].argmax(0)[at]
