"""Which of the paper's networks a model is, and how it looks at B-scans."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

FoldSide = Literal[1, 2, 4, 8]


class Design(BaseModel, extra="forbid", frozen=True):
    """The defaults are MDAN-UNet. With its parts off it is UNet++, and without nesting, U-Net."""

    nested: bool = True
    transposed: bool = True  # up-sample by transposed convolution, or else bilinearly
    attention: bool = True
    multi_scale_input: bool = True
    side_outputs: bool = True
    # The channels of each level below the first, as multiples of the network's width.
    growth: tuple[Annotated[float, Field(ge=1, le=64)], ...] = Field(
        (2, 4, 8, 16), min_length=1, max_length=5
    )
    # The rows and columns of the pixel blocks that are folded into channels before the first
    # convolution. The arithmetic falls with a block's area.
    fold: tuple[FoldSide, FoldSide] = (1, 1)
    flatten: bool = False  # shift the A-scans so that the band follows the retina's curve
    # The paper's fluid protocol:
    slices: Literal[1, 3] = 1  # adjacent B-scans in one input
    median_across: bool = False  # a median over each B-scan and its two neighbours
    match_histogram: bool = False  # to that of one training B-scan

    @property
    def architecture(self) -> str:
        """The name that the paper gives to this network."""
        if self.attention or self.multi_scale_input:
            return "MDAN-UNet"
        return "UNet++" if self.nested else "U-Net"

    def input_shape(self, rows: int, columns: int) -> tuple[int, int]:
        """The smallest shape that holds the given one and that every level can halve."""
        down, across = (side << len(self.growth) for side in self.fold)
        return rows + -rows % down, columns + -columns % across
