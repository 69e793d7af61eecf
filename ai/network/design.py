"""Which of the paper's networks a model is, and how it looks at B-scans."""

from typing import Literal

from pydantic import BaseModel


class Design(BaseModel, extra="forbid", frozen=True):
    """The defaults are MDAN-UNet. With its parts off it is UNet++, and without nesting, U-Net."""

    nested: bool = True
    transposed: bool = True  # up-sample by transposed convolution, or else bilinearly
    attention: bool = True
    multi_scale_input: bool = True
    side_outputs: bool = True
    # The paper's fluid protocol:
    slices: Literal[1, 3] = 1  # adjacent B-scans in one input
    median_across: bool = False  # a median over each B-scan and its two neighbours
    match_histogram: bool = False  # to that of one training B-scan
