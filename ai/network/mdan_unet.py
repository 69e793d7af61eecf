"""The MDAN-UNet module: multi-scale input, a nested decoder, dual attention and side outputs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ai.core.anatomy import FLUID_CLASSES, REGIONS
from ai.network.blocks import DualAttention, conv_block
from ai.network.design import Design

QUANTILES = 256
_MDAN = Design()


class Logits(NamedTuple):
    """The network's two outputs. Both are float32, of shape (B-scans, classes, rows, columns).

    Layers are smooth sideways, so `regions` has one column for each block of `Design.fold`.
    """

    regions: Tensor
    fluids: Tensor


class MdanUnet(nn.Module):
    """The network that segments retinal layers and fluid in one pass.

    Node (i, j) is X_ij in Liu et al.: i halvings down, j steps along the skip pathway. The input's
    shape must be one that `Design.input_shape` returns.
    """

    histogram: Tensor  # the target quantiles for `Design.match_histogram`

    def __init__(
        self, width: int, design: Design = _MDAN, fluid_classes: int = FLUID_CLASSES
    ) -> None:
        super().__init__()
        self.width, self.design, self.depth = width, design, len(design.growth)
        self.register_buffer("histogram", torch.zeros(QUANTILES), design.match_histogram)
        rows, columns = design.fold
        pixels, outputs = design.slices * rows * columns, rows * (REGIONS + columns * fluid_classes)
        channels = [width, *(round(width * factor) for factor in design.growth)]
        self.encoder = nn.ModuleList(map(conv_block, [pixels, *channels], channels))
        self.inputs = nn.ModuleList(
            conv_block(pixels, c) for c in channels[1:] if design.multi_scale_input
        )
        self.attention = DualAttention(channels[-1]) if design.attention else nn.Identity()
        self.up, self.decoder, self.side = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        for i in range(self.depth):
            here, below = channels[i : i + 2]
            last = self.depth - i
            for skips, j in enumerate(range(1 if design.nested else last, last + 1), 1):
                self.up[f"{i}{j}"] = (
                    nn.ConvTranspose2d(below, here, 2, stride=2)
                    if design.transposed
                    else nn.Upsample(scale_factor=2, mode="bilinear")
                )
                upsampled = here if design.transposed else below
                self.decoder[f"{i}{j}"] = conv_block(skips * here + upsampled, here)
                if design.side_outputs or i == 0:
                    self.side[f"{i}{j}"] = nn.Conv2d(here, outputs, 1)

    def forward(self, image: Tensor, *, sides: bool = False) -> list[Logits]:
        """Return the full-size logits, followed, if `sides` is set, by any coarser side outputs."""
        nodes = [{0: self.encoder[0](self._fold(image))}]
        for i in range(1, self.depth + 1):
            node = self.encoder[i](functional.max_pool2d(nodes[-1][0], 2))
            if self.inputs:
                image = self._halve(image)
                node = node + self.inputs[i - 1](self._fold(image))
            nodes.append({0: node})
        nodes[-1][0] = self.attention(nodes[-1][0])
        for j in range(1, self.depth + 1):
            for i in range(self.depth - j + 1):
                if (name := f"{i}{j}") in self.decoder:
                    below = self.up[name](nodes[i + 1][j - 1])
                    nodes[i][j] = self.decoder[name](torch.cat([*nodes[i].values(), below], 1))
        scales = self.depth if sides and self.design.side_outputs else 1
        return [self._side_output(i, nodes[i]) for i in range(scales)]

    def _halve(self, image: Tensor) -> Tensor:
        """Downsample the input: by every second pixel, as in the paper, or by means if folded.

        Means have less speckle.
        """
        is_folded = self.design.fold != (1, 1)
        return functional.avg_pool2d(image, 2) if is_folded else image[..., ::2, ::2]

    def _fold(self, image: Tensor) -> Tensor:
        """Apply pixel unshuffle and convert to channels-last, which every later layer keeps."""
        count, slices, height, width = image.shape
        rows, columns = self.design.fold
        blocks = image.reshape(count, slices, height // rows, rows, width // columns, columns)
        cells = blocks.permute(0, 2, 4, 1, 3, 5).flatten(3).permute(0, 3, 1, 2)
        return cells.clone(memory_format=torch.channels_last)

    def _side_output(self, i: int, nodes: dict[int, Tensor]) -> Logits:
        """Average one level's heads, in a single convolution, and unfold the result to pixels."""
        steps = [j for j in nodes if j]
        heads = [dict(self.side[f"{i}{j}"].named_parameters()) for j in steps]
        weight = torch.cat([head["weight"] for head in heads], 1)
        bias = torch.stack([head["bias"] for head in heads]).sum(0)
        cells = functional.conv2d(torch.cat([nodes[j] for j in steps], 1), weight, bias)
        rows, columns = self.design.fold
        regions = _unfold(cells[:, : REGIONS * rows], rows, 1)
        fluids = _unfold(cells[:, REGIONS * rows :], rows, columns)
        return Logits(regions / len(steps), fluids / len(steps))


def _unfold(cells: Tensor, rows: int, columns: int) -> Tensor:
    """Apply pixel shuffle, the inverse of folding, and convert to float32."""
    count, _, height, width = cells.shape
    blocks = cells.reshape(count, -1, rows, columns, height, width).permute(0, 1, 4, 2, 5, 3)
    pixels = blocks.to(torch.float32, memory_format=torch.contiguous_format)
    return pixels.reshape(count, -1, height * rows, width * columns)
