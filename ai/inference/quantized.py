"""A convolution on bytes, through the oneDNN kernels that torch carries."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_LARGEST_CODE, _LARGEST_WEIGHT = 255, 127
# Without VNNI, x86 adds the products of two adjacent channels in 16 bits, and saturates. With two
# weights of one sign kept within this sum it never does, so every processor computes the same.
_LARGEST_PAIR = 128


@dataclass(frozen=True)
class Grid:
    """What each channel's bytes stand for: (code - zero) * step."""

    step: Tensor
    zero: Tensor

    @classmethod
    def over(cls, low: Tensor, high: Tensor) -> "Grid":
        """0 is always on it."""
        low = low.clamp(max=0)
        step = (high.clamp(min=0) - low).clamp(min=1e-3) / _LARGEST_CODE
        return cls(step, (-low / step).round())

    @classmethod
    def joined(cls, grids: Sequence["Grid"]) -> "Grid":
        return cls(torch.cat([g.step for g in grids]), torch.cat([g.zero for g in grids]))

    def encode(self, values: Tensor) -> Tensor:
        codes = torch.addcmul(self.zero[:, None, None] + 0.5, values, 1 / self.step[:, None, None])
        return codes.clamp_(0, _LARGEST_CODE).to(torch.uint8, memory_format=torch.channels_last)

    def decode(self, codes: Tensor) -> Tensor:
        return codes.float().sub_(self.zero[:, None, None]).mul_(self.step[:, None, None])


class ByteConv:
    """From codes on one grid to codes on another.

    The kernels know one scale for a whole tensor, so each channel's is folded into the weights.
    Codes cannot fall below 0, which makes a ReLU of any grid that starts there. It pads with the
    code 0: input whose grid does not start there must come padded.
    """

    def __init__(self, weight: Tensor, bias: Tensor, given: Grid, made: Grid, padding: int) -> None:
        whole, scale = _rounded(weight * given.step[:, None, None])
        bias = (bias - scale * (whole.sum((2, 3)) @ given.zero)) / made.step + made.zero
        scale = scale / made.step
        self._shape = [1, 1], [padding] * 2, [1, 1], 1  # stride, padding, dilation, groups
        usual = [1, weight.shape[1], 64, 256]  # by which oneDNN chooses a layout for the weights
        packed = torch.ops.onednn.qconv_prepack(
            whole.to(torch.int8), scale, 1.0, 0, *self._shape, usual
        )
        self._weights = packed, scale, torch.zeros(len(scale), dtype=torch.int64), bias

    def __call__(self, codes: Tensor) -> Tensor:
        made: Tensor = torch.ops.onednn.qconv2d_pointwise(
            codes, 1.0, 0, *self._weights, *self._shape, 1.0, 0, None, "none", [], ""
        )
        return made


def _rounded(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and each output's scale.

    Neighbouring pixels are alike, so the error in a kernel's sum matters most. Its largest
    remainders are rounded up, as many as keep that sum, which takes the bias out of surfaces.
    """
    pairs = torch.nn.functional.pad(weight, (0, 0, 0, 0, 0, weight.shape[1] % 2))
    pairs = torch.unflatten(pairs, 1, (-1, 2)).sum(2).abs().amax((1, 2, 3)) / (_LARGEST_PAIR - 2)
    scale = torch.maximum(pairs, weight.abs().amax((1, 2, 3)) / _LARGEST_WEIGHT).clamp(min=1e-12)
    taps = (weight / scale[:, None, None, None]).flatten(2)
    rest = taps - taps.floor()
    is_up = rest.argsort(descending=True).argsort() < rest.sum(2, keepdim=True).round()
    return (taps.floor() + is_up).view(weight.shape), scale
