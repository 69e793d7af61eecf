"""The options that define a segmentation network's architecture and its input."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

FoldSide = Literal[1, 2, 4, 8]


class Design(BaseModel, extra="forbid", frozen=True):
    """A network's architecture and preprocessing. The defaults give MDAN-UNet (Liu et al.).

    Without attention and multi-scale input it is UNet++, and without nesting too, U-Net.
    """

    nested: bool = True
    transposed: bool = True  # up-sample by transposed convolution, or else bilinearly
    attention: bool = True
    multi_scale_input: bool = True
    side_outputs: bool = True
    # The channels of each level below the first, as multiples of the network's width.
    growth: tuple[Annotated[float, Field(ge=1, le=64)], ...] = Field(
        (2, 4, 8, 16), min_length=1, max_length=5
    )
    # The rows and columns of the pixel blocks that become channels (pixel unshuffle) before the
    # first convolution. The computation is divided by a block's area.
    fold: tuple[FoldSide, FoldSide] = (1, 1)
    flatten: bool = False  # shift the A-scans so that the band follows the retina's curve
    # The paper's preprocessing for fluid:
    slices: Literal[1, 3] = 1  # adjacent B-scans in one input
    median_across: bool = False  # a median over each B-scan and its two neighbours
    match_histogram: bool = False  # match each B-scan's histogram to one training B-scan's

    @property
    def architecture(self) -> str:
        """The network's published name: MDAN-UNet, UNet++ or U-Net."""
        if self.attention or self.multi_scale_input:
            return "MDAN-UNet"
        return "UNet++" if self.nested else "U-Net"

    def input_shape(self, rows: int, columns: int) -> tuple[int, int]:
        """Round a shape up to the next one that can be folded, and then halved at every level."""
        down, across = (side << len(self.growth) for side in self.fold)
        return rows + -rows % down, columns + -columns % across
