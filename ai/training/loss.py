"""The paper's joint loss, weighted cross-entropy plus Dice, extended to partial labels.

Where a label allows a pixel several classes, the cross-entropy is that of their summed probability,
and Dice leaves the pixel out. Where it allows every class, the loss is zero.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ai.core.anatomy import FLUID_CLASSES
from ai.network.mdan_unet import Logits
from ai.training.batches import Batch

BOUNDARY_WEIGHT = FOREGROUND_WEIGHT = 5.0  # the paper's lambda 1 and lambda 2
_FLUID_WEIGHT = 1.0  # extra weight on fluid pixels; more would inflate volumes
_FLUID_SCALE = 3.0  # multiplies the fluid cross-entropy, whose pixels are mostly easy
_DICE_SMOOTHING = 30.0  # pixels; a class that a batch lacks then costs next to nothing
_TWIN_WEIGHT = 0.25  # for each row that a surface moves
_TWIN_STRETCHES = 4
_MIN_LOG_P = -30.0  # smaller values make denormals, which are slow


def joint_loss(
    outputs: list[Logits], batch: Batch, fluid_weight: float, side_weight: float
) -> Tensor:
    """The layer and fluid losses, summed over the full-size output and the side outputs.

    A side output's labels are the top-left pixels of its blocks.
    """
    rows, columns = outputs[0].regions.shape[2:]
    lower, upper = (_share_below(each, rows, columns) for each in (batch.lowest, batch.highest))
    losses = []
    for level, logits in enumerate(outputs):
        kept = ..., slice(None, None, 1 << level), slice(None, None, 1 << level)
        loss = _layer_loss(logits.regions, lower[kept], upper[kept])
        loss += fluid_weight * _fluid_loss(logits.fluids, batch.fluid[kept])
        losses.append(loss * side_weight**level)
    return torch.stack(losses).sum()


def twin_loss(regions: Tensor) -> Tensor:
    """A consistency loss: how far the surfaces differ between a batch's last two crops.

    Those are one crop and its degraded copy. The difference is averaged over stretches of columns.
    """
    first, second = regions[-2:].softmax(1).sum(2).cumsum(1)[:, :-1]
    moved = functional.adaptive_avg_pool1d(second - first.detach(), _TWIN_STRETCHES)
    # tanh caps it, so that a crop with no readable retina cannot dominate the batch's loss.
    return _TWIN_WEIGHT * (moved.abs() / 2).tanh().mean() * 2


def _share_below(surfaces: Tensor, rows: int, columns: int) -> Tensor:
    """The share of each pixel that lies below each surface, sampled at `columns` block centres."""
    blocks = torch.unflatten(surfaces, 2, (columns, -1))
    middles = (blocks[..., (blocks.shape[3] - 1) // 2] + blocks[..., blocks.shape[3] // 2]) / 2
    bottoms = torch.arange(rows, device=surfaces.device)[:, None] + 0.5
    return (bottoms - middles[:, :, None]).clamp_(0, 1)


def _layer_loss(logits: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The loss of the regions, given bounds on each pixel's share below each surface."""
    # The largest share of the pixel that each region could have. They sum to 1 if all is known.
    target = functional.pad(upper, (0, 0, 0, 0, 1, 0), value=1)
    target[:, :-1] -= lower
    depth = functional.pad(lower.sum(1) + upper.sum(1), (0, 0, 1, 1), "replicate")
    is_boundary = depth[:, 2:] - depth[:, :-2] > 0.5
    is_retina = target[:, 0] + target[:, -1] < 0.5
    weight = 1 + BOUNDARY_WEIGHT * is_boundary + FOREGROUND_WEIGHT * is_retina
    exact = (target.sum(1, keepdim=True) < 1.001).float()
    log_p = logits.log_softmax(1)
    p, known = log_p.clamp(min=_MIN_LOG_P).exp(), target * exact
    allowed = (p * (target > 0.01)).sum(1) + 1e-6
    entropy = (known * log_p).sum(1) + (1 - exact[:, 0]) * allowed.log()
    return _dice_loss(p * exact, known).mean() - (weight * entropy).sum() / weight.sum()


def _fluid_loss(logits: Tensor, classes: Tensor) -> Tensor:
    bits = 1 << torch.arange(FLUID_CLASSES, device=classes.device, dtype=torch.uint8)[:, None, None]
    target = (classes[:, None] & bits).clamp_(max=1).float()
    p = logits.softmax(1)
    allowed = p * target
    weight = 1 + _FLUID_WEIGHT * (1 - target[:, 0])
    entropy = -(weight * (allowed.sum(1) + 1e-8).log()).mean()
    # For each fluid, Dice counts the pixels that surely are it and those that surely are not.
    is_exact = (classes & classes - 1 == 0)[:, None]
    known = target[:, 1:] * is_exact
    predicted = p[:, 1:] * (1 - target[:, 1:] + known)
    return _FLUID_SCALE * entropy + 0.5 * _dice_loss(predicted, known).mean()


def _dice_loss(p: Tensor, target: Tensor) -> Tensor:
    """The soft Dice loss of each class, over the whole batch."""
    overlap = (p * target).sum((0, 2, 3))
    size = p.square().sum((0, 2, 3)) + target.square().sum((0, 2, 3))
    return 1 - (2 * overlap + _DICE_SMOOTHING) / (size + _DICE_SMOOTHING)
