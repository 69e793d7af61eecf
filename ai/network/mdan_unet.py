"""The network: multi-scale input, a nested decoder, dual attention and side outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ai.anatomy import FLUID_CLASSES, REGIONS
from ai.network.attention import DualAttention
from ai.network.blocks import conv_block

DEPTH = 4
STRIDE = 1 << DEPTH


class MdanUnet(nn.Module):
    """Node (i, j) is the paper's X_ij: i halvings down, j steps along the skip pathway.

    Both sides of the input must be multiples of STRIDE.
    """

    def __init__(self, width: int, classes: int = REGIONS + FLUID_CLASSES) -> None:
        super().__init__()
        self.width = width
        channels = [width << i for i in range(DEPTH + 1)]
        self.encoder = nn.ModuleList(map(conv_block, [1, *channels], channels))
        self.inputs = nn.ModuleList(conv_block(1, c) for c in channels[1:])
        self.attention = DualAttention(channels[-1])
        self.up, self.decoder, self.side = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        for i in range(DEPTH):
            for j in range(1, DEPTH - i + 1):
                self.up[f"{i}{j}"] = nn.ConvTranspose2d(channels[i + 1], channels[i], 2, stride=2)
                self.decoder[f"{i}{j}"] = conv_block((j + 1) * channels[i], channels[i])
                self.side[f"{i}{j}"] = nn.Conv2d(channels[i], classes, 1)

    def forward(self, image: Tensor, scales: int = 1) -> list[Tensor]:
        """Logits of the first `scales` side outputs. The first, full size, is the prediction."""
        # One channel fits either layout; saying which keeps every later layer channels-last.
        image = image.clone(memory_format=torch.channels_last)
        nodes = [[self.encoder[0](image)]]
        for i in range(1, DEPTH + 1):
            pooled = self.encoder[i](functional.max_pool2d(nodes[-1][0], 2))
            nodes.append([pooled + self.inputs[i - 1](image[..., :: 1 << i, :: 1 << i])])
        nodes[DEPTH][0] = self.attention(nodes[DEPTH][0])
        for j in range(1, DEPTH + 1):
            for i in range(DEPTH - j + 1):
                below = self.up[f"{i}{j}"](nodes[i + 1][j - 1])
                nodes[i].append(self.decoder[f"{i}{j}"](torch.cat([*nodes[i], below], 1)))
        return [self._side_output(i, nodes[i][1:]) for i in range(scales)]

    def _side_output(self, i: int, nodes: list[Tensor]) -> Tensor:
        first, *rest = (self.side[f"{i}{j}"](x).float() for j, x in enumerate(nodes, 1))
        total: Tensor = sum(rest, first)
        return total / len(nodes)
