"""Take optimizer steps, keep a moving average of the weights, and save and resume checkpoints."""

import copy
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ai.network.hardware import has_bfloat16, mixed_precision, thread_pool
from ai.network.mdan_unet import MdanUnet
from ai.training.batches import Batch
from ai.training.loss import joint_loss, twin_loss
from ai.training.muon import Muon
from ai.training.recipe import Recipe

_AVERAGE_STEPS = 300  # the time constant of the weights' moving average
_MUON_MAX_CHANNELS = 128  # above this, orthogonalising costs more than the convolution itself


class Trainer:
    """Trains a network step by step. `average` is the moving average that becomes the model.

    Each step averages the gradients of the recipe's `shards` batches. On a CPU, each batch has a
    thread.
    """

    def __init__(self, recipe: Recipe, network: MdanUnet, device: torch.device) -> None:
        self.step = 0
        self._recipe, self._device = recipe, device
        self._network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average: MdanUnet = copy.deepcopy(self._network).eval()
        self._parameters = list(network.parameters())
        is_threaded = recipe.shards > 1 and device.type == "cpu"
        self._map: Callable[..., Iterable[Any]] = thread_pool().map if is_threaded else map
        # The replicas share the parameters. Only the first one's normalisation statistics count.
        self._replicas = [
            copy.deepcopy(network, {id(p): p for p in self._parameters}) if shard else network
            for shard in range(recipe.shards)
        ]
        kernels = [p for p in self._parameters if recipe.muon and _suits_muon(p)]
        others = [p for p in self._parameters if not (recipe.muon and _suits_muon(p))]
        precision = torch.bfloat16 if has_bfloat16(device) else torch.float32
        self._optimizers = [
            torch.optim.AdamW(others, weight_decay=recipe.weight_decay, fused=True),
            *([Muon(kernels, recipe.weight_decay, self._map, precision)] if kernels else []),
        ]

    def train_step(self, draw: Callable[[int], Batch]) -> float:
        """Take one step, on the batch that `draw` gives for each shard, and return the loss."""
        recipe = self._recipe
        torch.manual_seed(recipe.seed << 32 | self.step)
        is_frozen = self.step >= recipe.steps - recipe.frozen_steps
        replicas = [self._network] * recipe.shards if is_frozen else self._replicas
        for layer in (each for replica in set(replicas) for each in replica.modules()):
            if isinstance(layer, nn.BatchNorm2d):
                layer.training = not is_frozen
            elif isinstance(layer, nn.Dropout2d):  # threads would draw its masks in any order
                layer.training = recipe.shards == 1

        # A GPU runs the shards in turn, after the CPU's threads have drawn their batches.
        is_gpu = self._device.type == "cuda"
        drawn = list(thread_pool().map(draw, range(recipe.shards))) if is_gpu else None

        def shard(number: int) -> tuple[float, tuple[Tensor, ...]]:
            batch = drawn[number] if drawn else draw(number)
            return self._gradients(replicas[number], batch.to(self._device))

        losses, gradients = zip(*self._map(shard, range(recipe.shards)), strict=True)
        for parameter, first, *rest in zip(self._parameters, *gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(sum(rest, first))
        torch.nn.utils.clip_grad_norm_(self._parameters, 3.0, foreach=True)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = recipe.rate_at(self.step)
            optimizer.step()
        self.step += 1
        self._update_average()
        return fmean(losses)

    def _gradients(self, network: MdanUnet, batch: Batch) -> tuple[float, tuple[Tensor, ...]]:
        recipe = self._recipe
        with mixed_precision(self._device):
            outputs = network(batch.image, sides=True)
        loss = joint_loss(outputs, batch, recipe.fluid_weight, recipe.side_weight)
        if batch.has_twins:
            loss = loss + twin_loss(outputs[0].regions)
        return loss.item(), torch.autograd.grad(loss / recipe.shards, self._parameters)

    @torch.no_grad()
    def _update_average(self) -> None:
        weight = max(1 / _AVERAGE_STEPS, 10 / (self.step + 9))
        pairs = (
            zip(self.average.parameters(), self._parameters, strict=True),
            zip(self.average.buffers(), self._network.buffers(), strict=True),
        )
        for mean, new in chain(*pairs):
            if mean.is_floating_point():
                mean.lerp_(new, weight)

    def save(self, path: Path) -> None:
        """Write a checkpoint atomically: the step, both sets of weights and the optimizer state."""
        tensors = {"step": torch.tensor(self.step)}
        tensors |= self._network.state_dict(prefix="network/")
        tensors |= self.average.state_dict(prefix="average/")
        for name, _, state in self._states():
            tensors |= {f"{name}/{key}": value for key, value in state.items()}
        partial = path.with_suffix(".partial")
        save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial)
        partial.replace(path)

    def resume(self, path: Path) -> None:
        """Restore the state that `save` wrote."""
        tensors = load_file(path, str(self._device))
        self.step = int(tensors.pop("step"))
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for name, value in tensors.items():
            group, key = name.split("/")
            groups.setdefault(group, {})[key] = value
        self._network.load_state_dict(groups["network"])
        self.average.load_state_dict(groups["average"])
        for name, parameter, state in self._states():
            # The fused optimiser needs its moments laid out in memory as the parameter is.
            for key, value in groups[name].items():
                state[key] = torch.empty_like(parameter).copy_(value) if value.dim() else value

    def _states(self) -> list[tuple[str, nn.Parameter, dict[str, torch.Tensor]]]:
        """Each parameter's name in a checkpoint, the parameter, and its optimizer state."""
        pairs = [(p, each) for each in self._optimizers for p in each.param_groups[0]["params"]]
        return [(f"optimizer{n}", p, each.state[p]) for n, (p, each) in enumerate(pairs)]


def _suits_muon(parameter: nn.Parameter) -> bool:
    is_hidden_kernel = parameter.shape[2:] == (3, 3) and parameter.shape[1] > 3
    return is_hidden_kernel and len(parameter) <= _MUON_MAX_CHANNELS
