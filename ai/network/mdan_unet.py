"""The network: multi-scale input, a nested decoder, dual attention and side outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ai.anatomy import FLUID_CLASSES, REGIONS
from ai.network.attention import DualAttention
from ai.network.blocks import conv_block
from ai.network.design import Design

DEPTH = 4
STRIDE = 1 << DEPTH
QUANTILES = 256
_MDAN = Design()


class MdanUnet(nn.Module):
    """Node (i, j) is the paper's X_ij: i halvings down, j steps along the skip pathway.

    Both sides of the input must be multiples of STRIDE.
    """

    histogram: Tensor  # the quantiles that B-scans are matched to, if the design says so

    def __init__(
        self, width: int, design: Design = _MDAN, classes: int = REGIONS + FLUID_CLASSES
    ) -> None:
        super().__init__()
        self.width, self.design = width, design
        self.register_buffer("histogram", torch.zeros(QUANTILES), design.match_histogram)
        channels = [width << i for i in range(DEPTH + 1)]
        self.encoder = nn.ModuleList(map(conv_block, [design.slices, *channels], channels))
        self.inputs = nn.ModuleList(
            conv_block(design.slices, c) for c in channels[1:] if design.multi_scale_input
        )
        self.attention = DualAttention(channels[-1]) if design.attention else nn.Identity()
        self.up, self.decoder, self.side = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        for i in range(DEPTH):
            here, below = channels[i : i + 2]
            for skips, j in enumerate(range(1 if design.nested else DEPTH - i, DEPTH - i + 1), 1):
                self.up[f"{i}{j}"] = (
                    nn.ConvTranspose2d(below, here, 2, stride=2)
                    if design.transposed
                    else nn.Upsample(scale_factor=2, mode="bilinear")
                )
                raised = here if design.transposed else below
                self.decoder[f"{i}{j}"] = conv_block(skips * here + raised, here)
                if design.side_outputs or i == 0:
                    self.side[f"{i}{j}"] = nn.Conv2d(here, classes, 1)

    def forward(self, image: Tensor, *, sides: bool = False) -> list[Tensor]:
        """The prediction's logits, and with `sides`, those of the design's coarser outputs."""
        # One channel fits either layout; saying which keeps every later layer channels-last.
        image = image.clone(memory_format=torch.channels_last)
        nodes = [{0: self.encoder[0](image)}]
        for i in range(1, DEPTH + 1):
            node = self.encoder[i](functional.max_pool2d(nodes[-1][0], 2))
            if self.inputs:
                node = node + self.inputs[i - 1](image[..., :: 1 << i, :: 1 << i])
            nodes.append({0: node})
        nodes[DEPTH][0] = self.attention(nodes[DEPTH][0])
        for j in range(1, DEPTH + 1):
            for i in range(DEPTH - j + 1):
                if (name := f"{i}{j}") in self.decoder:
                    below = self.up[name](nodes[i + 1][j - 1])
                    nodes[i][j] = self.decoder[name](torch.cat([*nodes[i].values(), below], 1))
        scales = DEPTH if sides and self.design.side_outputs else 1
        return [self._side_output(i, nodes[i]) for i in range(scales)]

    def _side_output(self, i: int, nodes: dict[int, Tensor]) -> Tensor:
        first, *rest = (self.side[f"{i}{j}"](x).float() for j, x in nodes.items() if j)
        total: Tensor = sum(rest, first)
        return total / (len(rest) + 1)
