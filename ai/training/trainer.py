"""The optimisers' state, one step of them, and their checkpoint."""

import copy
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from ai.network.hardware import mixed_precision
from ai.network.mdan_unet import MdanUnet
from ai.training.batches import Batch
from ai.training.loss import joint_loss, twin_loss
from ai.training.muon import Muon
from ai.training.recipe import Recipe

_AVERAGE_OVER = 300  # steps
_MUON_MOST_CHANNELS = 128  # above this, orthogonalising costs more than the convolution itself


class Trainer:
    def __init__(self, recipe: Recipe, network: MdanUnet, device: torch.device) -> None:
        self.step = 0
        self._recipe, self._device = recipe, device
        self._network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average: MdanUnet = copy.deepcopy(self._network).eval()
        kernels = [p for p in network.parameters() if recipe.muon and _suits_muon(p)]
        others = [p for p in network.parameters() if not (recipe.muon and _suits_muon(p))]
        self._optimizers = [
            torch.optim.AdamW(others, weight_decay=recipe.weight_decay, fused=True),
            *([Muon(kernels, recipe.weight_decay)] if kernels else []),
        ]

    def learn(self, batch: Batch) -> float:
        recipe = self._recipe
        torch.manual_seed(recipe.seed << 32 | self.step)  # dropout
        for layer in self._network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.train(self.step < recipe.steps - recipe.frozen_steps)
        with mixed_precision(self._device):
            outputs = self._network(batch.image, sides=True)
        loss = joint_loss(outputs, batch, recipe.fluid_weight, recipe.side_weight)
        if batch.has_twins:
            loss = loss + twin_loss(*outputs[0][-2:])
        self._network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 3.0)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = recipe.rate_at(self.step)
            optimizer.step()
        self.step += 1
        self._update_average()
        return loss.item()

    @torch.no_grad()
    def _update_average(self) -> None:
        weight = max(1 / _AVERAGE_OVER, 10 / (self.step + 9))
        for mean, new in zip(
            self.average.state_dict().values(), self._network.state_dict().values(), strict=True
        ):
            if mean.is_floating_point():
                mean.lerp_(new, weight)

    def save(self, path: Path) -> None:
        tensors = {"step": torch.tensor(self.step)}
        tensors |= self._network.state_dict(prefix="network/")
        tensors |= self.average.state_dict(prefix="average/")
        for name, _, state in self._states():
            tensors |= {f"{name}/{key}": value for key, value in state.items()}
        partial = path.with_suffix(".partial")
        save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial)
        partial.replace(path)

    def resume(self, path: Path) -> None:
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
        held = [(p, each) for each in self._optimizers for p in each.param_groups[0]["params"]]
        return [(f"optimizer{n}", p, each.state[p]) for n, (p, each) in enumerate(held)]


def _suits_muon(parameter: nn.Parameter) -> bool:
    is_hidden_kernel = parameter.shape[2:] == (3, 3) and parameter.shape[1] > 3
    return is_hidden_kernel and len(parameter) <= _MUON_MOST_CHANNELS
