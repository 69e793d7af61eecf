"""The network in floating point, with each normalisation fused into the convolution before it."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ai.network.mdan_unet import Logits, MdanUnet


def fused(network: MdanUnet) -> MdanUnet:
    """A copy on the CPU, that can no longer learn."""
    copy = deepcopy(network).cpu().eval()
    for unit in list(copy.modules()):
        if isinstance(unit, nn.Sequential) and isinstance(norm := unit[1], nn.BatchNorm2d):
            assert isinstance(unit[0], nn.Conv2d)
            unit[0], unit[1] = fuse_conv_bn_eval(unit[0], norm), nn.Identity()
    return copy.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


class FloatNetwork:
    def __init__(self, network: MdanUnet, device: torch.device, precision: torch.dtype) -> None:
        self._network, self._device, self._precision = fused(network).to(device), device, precision
        attention, self._network.attention = self._network.attention, nn.Identity()
        self._network.to(precision).add_module("attention", _InFloat32(attention))

    def __call__(self, images: Tensor) -> Logits:
        logits: Logits = self._network(images.to(self._device, self._precision))[0]
        return logits


class _InFloat32(nn.Module):
    """Attention sums over a whole B-scan, which can overflow float16."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        attended: Tensor = self.inner(x.float())
        return attended.to(x.dtype, memory_format=torch.channels_last)
