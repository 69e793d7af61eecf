"""Convolution blocks."""

from torch import nn


def conv_unit(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


def conv_block(inputs: int, outputs: int) -> nn.Sequential:
    """The paper's F."""
    return nn.Sequential(conv_unit(inputs, outputs), conv_unit(outputs, outputs))
