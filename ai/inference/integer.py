"""The network in 8-bit integers. It follows `MdanUnet.forward`, and tests hold the two together.

Attention's products and the last layer stay in float32. Rounding that layer's weights would move
whole surfaces, by four times as much as all the rest does.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ai.inference.floating import folded
from ai.inference.quantized import ByteConv, Grid
from ai.inference.windows import GUIDE_LEVEL, in_windows
from ai.network.mdan_unet import DEPTH, MdanUnet
from ai.segmentation.prepare import BRIGHTNESS

Ranges = Mapping[str, Tensor]  # by module: each channel's least and greatest output, (2, channels)
Nodes = list[list[Tensor]]  # by level, and along its skip pathway

_HEADROOM = 1.25  # for eyes unlike those of the calibration
_WORD = torch.complex128  # 16 channels are moved as one element, which is many times quicker
_PIXELS_IN_CACHE = 4096


def can_quantize(network: MdanUnet) -> bool:
    return network.design.transposed and network.width % _WORD.itemsize == 0


class IntegerNetwork:
    def __init__(self, network: MdanUnet, ranges: Ranges) -> None:
        plain: Any = folded(network)

        def grid(*summed: str) -> Grid:
            return Grid.over(*(_HEADROOM * torch.stack([ranges[name] for name in summed]).sum(0)))

        def block(name: str, given: Grid, made: Grid, padding: int) -> _Block:
            return _Block(plain.get_submodule(name), (given, grid(f"{name}.0"), made), padding)

        self._image = Grid.over(*torch.tensor(BRIGHTNESS)[:, None].expand(2, plain.design.slices))
        grids = [[grid("encoder.0")]]
        self._encoder, self._inputs = [block("encoder.0", self._image, grids[0][0], 0)], []
        for i in range(1, DEPTH + 1):
            inputs = [f"inputs.{i - 1}"] if plain.inputs else []
            grids.append([made := grid(f"encoder.{i}", *inputs)])
            self._encoder.append(block(f"encoder.{i}", grids[i - 1][0], made, 1))
            self._inputs += [block(name, self._image, made, 0) for name in inputs]
        for name in ("attention.position", "attention.channel") if plain.design.attention else ():
            part = plain.get_submodule(name)
            part[1] = _InBytes(part[1][0], grid(f"{name}.0"), grid(f"{name}.1"))
        self._attention, self._deepest = plain.attention, grids[DEPTH][0]
        self._attended = grids[DEPTH][0] = grid("attention")
        self._decoder: list[tuple[int, _Join, _Block]] = []
        for name in sorted(plain.decoder, key=lambda name: -int(name[0])):
            i = int(name[0])
            below = grids[i + 1][len(grids[i]) - 1 if plain.design.nested else -1]
            join = _Join(plain.up[name], grids[i], below, grid(f"up.{name}"))
            grids[i].append(made := grid(f"decoder.{name}"))
            self._decoder.append((i, join, block(f"decoder.{name}", join.grid, made, 0)))
        self._is_nested = plain.design.nested
        self._head = _Head(plain, 0, grids[0][1:])
        has_guide = plain.design.side_outputs
        self._guide = _Head(plain, GUIDE_LEVEL, grids[GUIDE_LEVEL][1:]) if has_guide else None

    def __call__(self, images: Tensor) -> Tensor:
        return torch.stack([self._logits(image[None]) for image in images])

    def _logits(self, image: Tensor) -> Tensor:
        nodes = self._encoded(image)
        self._decode(nodes, range(GUIDE_LEVEL, DEPTH))
        if self._guide is None:
            return self._fine(nodes, *(slice(0, n) for n in nodes[GUIDE_LEVEL][0].shape[2:]))
        return in_windows(self._guide(nodes[GUIDE_LEVEL][1:]), partial(self._fine, nodes))

    def _encoded(self, image: Tensor) -> Nodes:
        def seen(i: int) -> Tensor:
            return self._image.encode(functional.pad(image[..., :: 1 << i, :: 1 << i], [1] * 4))

        nodes = [[self._encoder[0](seen(0))]]
        for i in range(1, DEPTH + 1):
            node = self._encoder[i](_halved(nodes[-1][0]))
            if self._inputs:
                node += torch.minimum(self._inputs[i - 1](seen(i)), ~node)  # which stops at 255
            nodes.append([node])
        nodes[-1] = [self._attended.encode(self._attention(self._deepest.decode(nodes[-1][0])))]
        return nodes

    def _decode(self, nodes: Nodes, levels: range) -> None:
        for i, join, block in self._decoder:
            if i in levels:
                below = nodes[i + 1][len(nodes[i]) - 1 if self._is_nested else -1]
                nodes[i].append(block(join(nodes[i], below)))

    def _fine(self, nodes: Nodes, *window: slice) -> Tensor:
        """The window is in the guide's pixels."""
        cut = []
        for i, level in enumerate(nodes[: GUIDE_LEVEL + 1]):
            up = GUIDE_LEVEL - i
            rows, columns = (slice(each.start << up, each.stop << up) for each in window)
            cut.append([node[..., rows, columns] for node in level])
        self._decode(cut, range(GUIDE_LEVEL))
        return self._head(cut[0][1:])


class _Head:
    """The mean of one level's side outputs, for one B-scan."""

    def __init__(self, plain: Any, level: int, grids: list[Grid]) -> None:
        heads = [head for name, head in plain.side.items() if int(name[0]) == level]
        self._bias = torch.stack([head.bias for head in heads]).mean(0)[:, None]
        self._weights = torch.cat([head.weight.flatten(1) for head in heads], 1)
        self._weights *= Grid.joined(grids).step / len(heads)

    def __call__(self, nodes: list[Tensor]) -> Tensor:
        pixels = torch.cat([_words(each) for each in nodes], 3).view(torch.uint8)
        parts = torch.split(pixels.flatten(0, 2), _PIXELS_IN_CACHE)
        logits = [torch.addmm(self._bias, self._weights, part.float().T) for part in parts]
        return torch.cat(logits, 1).view(-1, *pixels.shape[1:3])


class _Block:
    def __init__(self, block: Any, grids: tuple[Grid, Grid, Grid], padding: int) -> None:
        (first, *_), (second, *_) = block
        self._first = ByteConv(first.weight, first.bias, grids[0], grids[1], padding)
        self._second = ByteConv(second.weight, second.bias, grids[1], grids[2], 1)

    def __call__(self, codes: Tensor) -> Tensor:
        return self._second(self._first(codes))


class _InBytes(nn.Module):
    """A convolution and its ReLU, between layers of float32."""

    def __init__(self, conv: Any, given: Grid, made: Grid) -> None:
        super().__init__()
        self._given, self._made = given, made
        self._conv = ByteConv(conv.weight, conv.bias, given, made, 0)

    def forward(self, x: Tensor) -> Tensor:
        return self._made.decode(self._conv(self._given.encode(functional.pad(x, [1] * 4))))


class _Join:
    """Raise the node below, set it beside the skips, and pad the whole."""

    def __init__(self, up: nn.Conv2d, skips: list[Grid], below: Grid, raised: Grid) -> None:
        assert up.bias is not None
        # A transposed convolution is a plain one that makes the four pixels of each block.
        weight = up.weight.permute(2, 3, 1, 0).flatten(0, 2)[..., None, None]
        self._up = ByteConv(weight, up.bias.repeat(4), below, Grid.joined([raised] * 4), 0)
        self.grid = Grid.joined([*skips, raised])
        self._zero = self.grid.zero.to(torch.uint8).view(_WORD)

    def __call__(self, skips: list[Tensor], below: Tensor) -> Tensor:
        count, rows, columns, words = _words(skips[0]).shape
        joined = torch.empty(count, rows + 2, columns + 2, len(self._zero), dtype=_WORD)
        joined[:, :: rows + 1] = joined[:, :, :: columns + 1] = self._zero
        *places, last = torch.split(joined[:, 1:-1, 1:-1], words, 3)
        for place, skip in zip(places, skips, strict=True):
            place.copy_(_words(skip))
        blocks = torch.unflatten(_words(self._up(below)), 3, (2, 2, words)).transpose(2, 3)
        last.view(blocks.shape).copy_(blocks)
        return joined.view(torch.uint8).permute(0, 3, 1, 2)


def _words(codes: Tensor) -> Tensor:
    return codes.permute(0, 2, 3, 1).view(_WORD)


def _halved(codes: Tensor) -> Tensor:
    codes = torch.maximum(codes[:, :, ::2], codes[:, :, 1::2])
    return torch.maximum(codes[..., ::2], codes[..., 1::2])
