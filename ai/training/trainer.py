"""The optimiser's state, one step of it, and its checkpoint."""

import copy
import math
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from ai.network.hardware import mixed_precision
from ai.network.mdan_unet import DEPTH, MdanUnet
from ai.training.batches import Batch
from ai.training.loss import joint_loss
from ai.training.recipe import Recipe

_WARM_UP = 0.03
_AVERAGE_OVER = 300  # steps


class Trainer:
    def __init__(self, recipe: Recipe, network: MdanUnet, device: torch.device) -> None:
        self.step = 0
        self._recipe, self._device = recipe, device
        self._network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average: MdanUnet = copy.deepcopy(self._network).eval()
        self._optimizer = torch.optim.AdamW(
            network.parameters(), weight_decay=recipe.weight_decay, fused=True
        )

    def learn(self, batch: Batch) -> float:
        torch.manual_seed(self._recipe.seed << 32 | self.step)  # dropout
        done = (self.step + 1) / self._recipe.steps
        schedule = min(done / _WARM_UP, 0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2)
        self._optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * schedule
        with mixed_precision(self._device):
            outputs = self._network(batch.image, scales=DEPTH)
        loss = joint_loss(outputs, batch, self._recipe.fluid_weight)
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 3.0)
        self._optimizer.step()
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
        for index, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{index}/{name}": value for name, value in state.items()}
        partial = path.with_suffix(".partial")
        save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial)
        partial.replace(path)

    def resume(self, path: Path) -> None:
        tensors = load_file(path)
        self.step = int(tensors.pop("step"))
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for name, value in tensors.items():
            group, key = name.split("/")
            groups.setdefault(group, {})[key] = value
        self._network.load_state_dict(groups["network"])
        self.average.load_state_dict(groups["average"])
        state = self._optimizer.state_dict()
        for index, parameter in enumerate(self._network.parameters()):
            # The fused optimiser needs its moments laid out in memory as the parameter is.
            state["state"][index] = {
                key: torch.empty_like(parameter).copy_(value) if value.dim() else value
                for key, value in groups[f"optimizer{index}"].items()
            }
        self._optimizer.load_state_dict(state)
