"""Pseudo-label what a data set leaves unlabelled, with a teacher model. The set's labels win.

The teacher segments several views of each B-scan, mirrored and rescaled. What the views agree on
becomes a label. Where they differ, their range becomes the label's bounds.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import BM, ILM, ISE_OS, Fluid
from ai.datasets.example import FAR, LARGEST_DRUSE_UM, AllowedClasses, Bounds, Example
from ai.segmentation.prepare import prepare, resample
from ai.segmentation.segmenter import Segmenter
from ai.segmentation.smoothing import spline

# Whether a view is mirrored, and its magnification in depth and across.
VIEWS = (
    (False, 1, 1),
    (True, 1, 1),
    (True, 0.85, 0.7),
    (False, 1.15, 1.2),
    (False, 0.9, 0.55),
    (True, 1.08, 0.85),
)
_SURE_OF_LAYERS, _SURE_OF_EXTENT = 0.72, 0.88
_AGREED_UM, _LOOSE_UM = 10, 45  # limits on the range of a surface over the views
_SLACK_UM = 1.5  # on each side of an agreed surface
_MEMBRANE_BENDS_OVER_MM = 0.3
_DARK_LEVEL = 0.18  # of the RPE's brightness; the teacher never labels darker retina as dry


def with_model_labels(example: Example, teacher: Segmenter, views: int) -> Example:
    """Return the example with its labels narrowed by the teacher's, over `views` views.

    Its `mistakes` are set to the pixels where the teacher's fluid contradicts the set's labels.
    """
    segmented = (_segment_view(example, teacher, *v) for v in VIEWS[:views])
    surfaces, confidence, fluid = zip(*segmented, strict=True)
    highest, lowest = _surface_bounds(example, np.stack(surfaces), np.median(confidence, 0))
    # The opening ignores outlines that are a pixel or two off, which are not worth extra training.
    wrong = ndimage.binary_opening(example.fluid >> fluid[0] & 1 == 0, np.ones((3, 3), bool))
    classes = _fluid_classes(example, np.stack(fluid), highest, lowest)
    return replace(example, highest=highest, lowest=lowest, fluid=classes, mistakes=wrong)


def _segment_view(
    example: Example, teacher: Segmenter, is_mirrored: bool, down: float, across: float
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.uint8]]:
    """Segment one view, and return its surfaces, confidences and fluid, mirrored back."""
    order = slice(None, None, -1 if is_mirrored else 1)
    spacing = example.axial_mm * down, example.lateral_mm * across
    seg = teacher.segment(example.stack[..., order], *spacing, [example.index])
    assert seg.doubt is not None
    confidence = np.stack([seg.confidence[0], seg.doubt.extent_confidence[0], seg.intact[0]])
    return seg.surfaces[0, :, order], confidence[:, order], seg.fluid[0, :, order]


def _surface_bounds(
    example: Example, views: NDArray[np.float32], confidence: NDArray[np.float32]
) -> Bounds:
    """Bound each surface about the views' median, where they agree and the teacher is sure."""
    row_um, (layers, extent, intact) = example.axial_mm * 1000, confidence
    middle, (low, high) = np.median(views, 0), np.percentile(views, [10, 90], 0)
    spread_um = ndimage.maximum_filter1d((high - low) * row_um, 7)
    is_sure = (spread_um < _LOOSE_UM) & (extent > _SURE_OF_EXTENT)
    is_sure[ILM + 1 :] &= intact > 0.5
    is_sure[ILM + 1 : BM] &= ndimage.uniform_filter1d(layers, 15) > _SURE_OF_LAYERS
    # The teacher's ILM is good wherever its views agree, even above a lesion that it cannot read.
    is_sure[ILM] |= (spread_um[ILM] < _AGREED_UM) & (extent > 0.6) & (middle[ILM] > 2)
    is_sure &= (middle < example.lowest + 2) & (middle > example.highest - 2)
    is_sure = ndimage.minimum_filter1d(is_sure, 7)
    slack = np.where(spread_um < _AGREED_UM, _SLACK_UM, spread_um / 2) / row_um
    middle[BM], slack[BM], is_sure[BM] = _bridge_bm(example, middle[BM], slack[BM], is_sure[BM])
    highest, lowest = (
        np.where(is_sure, middle + side * slack, side * FAR).clip(example.highest, example.lowest)
        for side in (-1, 1)
    )
    return highest.astype(np.float32), lowest.astype(np.float32)


def _bridge_bm(
    example: Example, rows: NDArray[np.float32], slack: NDArray[np.float32], sure: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.bool_]]:
    """Continue Bruch's membrane under lesions, as a robust spline through its known stretches.

    Return its new rows, slack and mask. A teacher that errs mostly follows the lifted RPE, so
    points above the spline get less weight.
    """
    is_outlined = example.lowest[BM] - example.highest[BM] < 8  # the floor of a lesion
    points = np.where(is_outlined & ~sure, (example.lowest[BM] + example.highest[BM]) / 2, rows)
    known = sure | is_outlined
    if known.mean() < 0.25:
        return rows, slack, sure
    stiffness, weight = (_MEMBRANE_BENDS_OVER_MM / example.lateral_mm) ** 4, known * 1.0
    for tolerance_um in (40, 25, 15, 10, 8, 8, 8):
        line = spline(points, weight + 1e-9, stiffness)
        above = (line - points) * example.axial_mm * 1000 / tolerance_um
        weight = known / (1 + np.where(above > 0, above, above / 3) ** 4)
    above_um = (line - points) * example.axial_mm * 1000
    fits = known & (above_um < 14) & (above_um > -30)
    if not fits.any():
        return rows, slack, fits
    is_between = np.logical_or.accumulate(fits) & np.logical_or.accumulate(fits[::-1])[::-1]
    gap_mm = np.asarray(ndimage.distance_transform_edt(~fits)) * example.lateral_mm
    kept, bridged_slack = fits & sure, (0.006 + 0.03 * gap_mm) / example.axial_mm
    is_bridged = is_between & (gap_mm < 1.8)
    is_bridged &= (line > example.highest[BM]) & (line < example.lowest[BM])
    return np.where(kept, rows, line), np.where(kept, slack, bridged_slack), kept | is_bridged


def _fluid_classes(
    example: Example,
    views: NDArray[np.uint8],
    highest: NDArray[np.float32],
    lowest: NDArray[np.float32],
) -> NDArray[np.uint8]:
    """Narrow each pixel's allowed fluid classes to those that the teacher's views support."""
    rows, row_um = np.arange(views.shape[1])[:, None], example.axial_mm * 1000
    is_read = (lowest - highest).max(0) * row_um < _LOOSE_UM
    # A teacher misses fluid where it cannot read the layers, so any class is allowed there.
    inside = (rows > highest[ILM]) & (rows < lowest[BM] + 2)
    classes = np.where(inside & ~is_read, AllowedClasses.ANY, AllowedClasses.DRY).astype(np.uint8)
    classes[inside & _is_dark(example)] |= np.uint8(AllowedClasses.IRF | AllowedClasses.SRF)
    is_lifted = (lowest[BM] - highest[ISE_OS]) * row_um > 55
    classes[inside & is_lifted & (rows > highest[ISE_OS])] |= np.uint8(AllowedClasses.PED)
    certain = np.zeros_like(classes)
    for label, fluid in enumerate(Fluid, 1):
        votes = (views == label).mean(0, dtype=np.float32)
        classes[ndimage.maximum_filter(votes > 0, 3)] |= np.uint8(AllowedClasses[fluid])
        certain[(votes > 0.8) & inside] = AllowedClasses[fluid]
    classes = np.where(certain > 0, certain, classes)
    if Fluid.PED in (example.outlined or ()):
        ped = classes & AllowedClasses.PED > 0
        is_tall = ped.sum(0) * row_um > LARGEST_DRUSE_UM
        stretches, _ = ndimage.label(ped.any(0) & ~(example.fluid == AllowedClasses.PED).any(0))
        is_large = np.isin(stretches, stretches[is_tall]) & (stretches > 0)
        classes[:, ~is_large] &= ~np.uint8(AllowedClasses.PED)
        classes[:, ~is_large] |= np.uint8(AllowedClasses.DRY)
    both = classes & example.fluid
    return np.asarray(np.where(both > 0, both, example.fluid), np.uint8)


def _is_dark(example: Example) -> NDArray[np.bool_]:
    image = prepare(example.image, example.axial_mm, example.lateral_mm).image
    is_dark = resample(ndimage.uniform_filter(image, 3), example.image.shape) < _DARK_LEVEL
    return np.asarray(ndimage.maximum_filter(is_dark, 3))


def with_ilm_alone(labelled: Example, original: Example) -> Example:
    """Return the original example with only the model-labelled ILM added."""
    highest, lowest = original.highest.copy(), original.lowest.copy()
    highest[ILM], lowest[ILM] = labelled.highest[ILM], labelled.lowest[ILM]
    return replace(original, highest=highest, lowest=lowest)
