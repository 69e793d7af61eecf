"""The convolution and attention blocks of MDAN-UNet."""

import torch
from torch import Tensor, nn


def conv_unit(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


def conv_block(inputs: int, outputs: int) -> nn.Sequential:
    """Two rounds of 3 x 3 convolution, batch norm and ReLU: the block F of Liu et al."""
    return nn.Sequential(conv_unit(inputs, outputs), conv_unit(outputs, outputs))


class PositionAttention(nn.Module):
    """Self-attention between all positions of a feature map, added to it with a learned gain."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, max(1, channels // 8), 1)
        self.key = nn.Conv2d(channels, max(1, channels // 8), 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (f(x).flatten(2) for f in (self.query, self.key, self.value))
        attention = (query.mT @ key).softmax(-1)
        attended: Tensor = value @ attention.mT
        return x + self.gain.to(x.dtype) * attended.reshape(x.shape)


class ChannelAttention(nn.Module):
    """Self-attention between the channels of a feature map, added to it with a learned gain."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(2)
        # The paper sums over positions. This takes the mean, or the softmax would be sharper
        # on a whole B-scan than on the training crops.
        energy = flat @ flat.mT / flat.shape[-1]
        return x + self.gain.to(x.dtype) * ((-energy).softmax(-1) @ flat).reshape(x.shape)


class DualAttention(nn.Module):
    """Position and channel attention in parallel, concatenated with a head on their sum."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half, quarter = channels // 2, channels // 4
        self.position = nn.Sequential(PositionAttention(channels), conv_unit(channels, half))
        self.channel = nn.Sequential(ChannelAttention(), conv_unit(channels, half))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(half, outputs, 1))
            for outputs in (channels - 2 * quarter, quarter, quarter)
        )

    def forward(self, x: Tensor) -> Tensor:
        position, channel = self.position(x), self.channel(x)
        parts = (position + channel, position, channel)
        return torch.cat([head(part) for head, part in zip(self.heads, parts, strict=True)], 1)
