"""The paper's joint loss, weighted cross-entropy plus Dice, widened to partial labels.

Where a set only narrows a pixel down to several classes, the cross-entropy is that of their sum
and Dice leaves the pixel out. Where it says nothing, the loss is zero.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ai.anatomy import FLUID_CLASSES, REGIONS
from ai.training.batches import Batch

BOUNDARY_WEIGHT = FOREGROUND_WEIGHT = 5.0  # the paper's lambda 1 and lambda 2
_FLUID_WEIGHT = 1.0  # extra weight on fluid pixels; more would inflate volumes
_FLUID_SCALE = 2.0  # of the fluid cross-entropy, whose pixels are mostly easy
_DICE_SMOOTHING = 30.0  # pixels; a class that a batch lacks then costs next to nothing
_TWIN_WEIGHT = 0.25  # for each row that a surface moves
_TWIN_COLUMNS = 32


def joint_loss(
    outputs: list[Tensor], batch: Batch, fluid_weight: float, side_weight: float
) -> Tensor:
    """Summed over the side outputs. Each one's labels are the top-left pixels of its blocks."""
    losses = []
    for level, logits in enumerate(outputs):
        least, most, fluid = (
            field[..., :: 1 << level, :: 1 << level]
            for field in (batch.least, batch.most, batch.fluid)
        )
        regions, fluids = torch.split(logits.contiguous(), [REGIONS, FLUID_CLASSES], 1)
        loss = _layer_loss(regions, least, most) + fluid_weight * _fluid_loss(fluids, fluid)
        losses.append(loss * side_weight**level)
    return torch.stack(losses).sum()


def twin_loss(plain: Tensor, posterized: Tensor) -> Tensor:
    """How far posterising moves the surfaces, as means over a stretch of columns."""
    first, second = (x[:REGIONS].softmax(0).sum(1).cumsum(0)[:-1] for x in (plain, posterized))
    moved = functional.avg_pool1d(second - first.detach(), _TWIN_COLUMNS, ceil_mode=True)
    # Capped, or a crop with no readable retina would drown the rest of the batch.
    return _TWIN_WEIGHT * (moved.abs() / 2).tanh().mean() * 2


def _layer_loss(logits: Tensor, least: Tensor, most: Tensor) -> Tensor:
    # The largest share of the pixel that each region could have. They sum to 1 if all is known.
    target = functional.pad(most, (0, 0, 0, 0, 1, 0), value=1)
    target = target - functional.pad(least, (0, 0, 0, 0, 0, 1))
    exact = target.sum(1) < 1.001
    depth = least.sum(1, keepdim=True)
    boundary = functional.max_pool2d(depth, (3, 1), 1, (1, 0)) + functional.max_pool2d(
        -depth, (3, 1), 1, (1, 0)
    )
    retina = target[:, 0] + target[:, -1] < 0.5
    weight = 1 + BOUNDARY_WEIGHT * (boundary[:, 0] > 0.25) + FOREGROUND_WEIGHT * retina
    entropy, dice = _entropy_and_dice(logits, target, exact)
    return (weight * entropy).sum() / weight.sum() + dice.mean()


def _fluid_loss(logits: Tensor, may: Tensor) -> Tensor:
    bits = torch.arange(FLUID_CLASSES, device=may.device)[:, None, None]
    target = (may[:, None] >> bits & 1).float()
    weight = 1 + _FLUID_WEIGHT * (1 - target[:, 0])
    entropy, dice = _entropy_and_dice(logits, target, target.sum(1) == 1)
    return _FLUID_SCALE * (weight * entropy).mean() + 0.5 * dice[1:].mean()


def _entropy_and_dice(logits: Tensor, target: Tensor, exact: Tensor) -> tuple[Tensor, Tensor]:
    """Cross-entropy for each pixel, and the Dice loss of each class over the batch."""
    log_p = logits.log_softmax(1)
    p = log_p.exp()
    allowed = (p * (target > 0.01)).sum(1)
    entropy = -torch.where(exact, (target * log_p).sum(1), (allowed + 1e-6).log())
    p, target = p * exact[:, None], target * exact[:, None]
    overlap = (p * target).sum((0, 2, 3))
    size = (p * p + target * target).sum((0, 2, 3))
    return entropy, 1 - (2 * overlap + _DICE_SMOOTHING) / (size + _DICE_SMOOTHING)
