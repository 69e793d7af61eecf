"""Measure the ranges that let a model run in 8-bit integers, and what running so costs it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ai.anatomy import Fluid
from ai.datasets.example import Example
from ai.errors import UserError
from ai.inference.engine import available
from ai.inference.floating import folded
from ai.inference.integer import Ranges, can_quantize
from ai.inference.runtime import Runtime
from ai.models.segmenter_folder import load_network, save_ranges
from ai.network.mdan_unet import MdanUnet
from ai.quality.ascans import LEAST_CONFIDENCE
from ai.segmentation.bands import padded
from ai.segmentation.segmenter import Segmenter
from ai.segmentation.view import look
from ai.training.data import LoadedSet, people_of

MOST_SHIFT_UM = 0.25  # of a surface, so that a thickness stays within twice that
LEAST_FLUID_PIXELS, _MOST_FLUID_CHANGE = 1000, 0.01
_NEGLIGIBLE_PIXELS = 100  # half a nanolitre in a usual cube; one faint edge can come or go by that
_MOST_BSCANS = 64


class NotCalibratedError(UserError):
    """The model still runs, in floating point."""


def calibrate(folder: Path, sets: list[LoadedSet]) -> float:
    """Return the shift in µm. A model that has ranges keeps them, so that results can be rerun.

    They are those of the people who are held out, or with none, of those trained on. Their cost is
    measured on both.
    """
    network, card = load_network(folder)
    if card.calibration:
        return card.calibration.shift_um
    if not (can_quantize(network) and card.has_layers):
        raise NotCalibratedError(
            "int8 takes a model of layers, with transposed up-sampling and a width of 16, 32, 48..."
        )
    if Runtime.CPU_INT8 not in available(is_calibrated=True):
        raise NotCalibratedError("int8 takes a processor with AVX2.")
    held_out = _some([each for part in sets for each in part.validation])
    trained = _some([each for part in sets for each in part.train])
    ranges = ranges_of(network, (_image(network, each) for each in held_out or trained))
    shift_um, pixels = _cost(network, ranges, held_out + trained)
    if not shift_um <= MOST_SHIFT_UM:
        raise NotCalibratedError(
            f"int8 would move its surfaces by {shift_um:.2f} um, and the limit is {MOST_SHIFT_UM}."
        )
    for fluid, (exact, fast) in zip(Fluid, pixels, strict=True) if card.has_fluid else ():
        if exact < LEAST_FLUID_PIXELS:
            raise NotCalibratedError(f"These scans show too little {fluid} to try int8 on.")
        if abs(fast - exact) > max(_MOST_FLUID_CHANGE * exact, _NEGLIGIBLE_PIXELS):
            raise NotCalibratedError(f"int8 would change its {fluid} by {fast / exact - 1:.1%}.")
    save_ranges(folder, ranges, people_of(sets, held_out=bool(held_out)), round(shift_um, 3))
    return shift_um


def _some(examples: list[Example]) -> list[Example]:
    return examples[:: 1 + len(examples) // _MOST_BSCANS]


@torch.no_grad()
def ranges_of(network: MdanUnet, images: Iterable[Tensor]) -> Ranges:
    plain, seen = folded(network), defaultdict[str, list[Tensor]](list)

    def note(name: str, module: nn.Module, given: object, made: Tensor) -> None:
        seen[name] += made.amin((0, 2, 3)), made.amax((0, 2, 3))

    for name, module in plain.named_modules():
        if name == "attention" or (
            name and not isinstance(module, nn.Conv2d | nn.ReLU | nn.Identity)
        ):
            module.register_forward_hook(partial(note, name))
    for image in images:
        plain(image)
    return {name: torch.stack(torch.stack(ends).aminmax(dim=0)) for name, ends in seen.items()}


def _image(network: MdanUnet, example: Example) -> Tensor:
    view = look(network, example.stack, example.index, example.axial_mm, example.lateral_mm)
    return torch.from_numpy(padded(view.slices[:, view.middle.band]))[None]


def _cost(
    network: MdanUnet, ranges: Ranges, examples: list[Example]
) -> tuple[float, NDArray[np.int_]]:
    """The mean shift of the surfaces that the model is sure of, which is infinite if there are
    none; and each fluid's pixels, in float32 and in int8.
    """
    both = [Segmenter(network, ranges, each) for each in (Runtime.CPU_FLOAT32, Runtime.CPU_INT8)]
    shifts, pixels = [], np.zeros((len(Fluid), 2), int)
    for each in examples:
        exact, fast = (
            s.segment(each.stack, each.axial_mm, each.lateral_mm, [each.index]) for s in both
        )
        rows = np.abs(fast.surfaces - exact.surfaces).mean(1)
        shifts += list(rows[exact.trust > LEAST_CONFIDENCE] * each.axial_mm * 1000)
        pixels += np.transpose([found.fluid_rows.sum((1, 2)) for found in (exact, fast)])
    return float(np.mean(shifts)) if shifts else np.inf, pixels
