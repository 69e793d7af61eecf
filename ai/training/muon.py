"""The Muon optimizer (Jordan et al., 2024) for conv kernels, as torch's takes only matrices."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.775, 2.0315)
_ADAM_UPDATE_RMS = 0.2  # the usual size of an Adam update, so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    """Updates each kernel with its momentum, orthogonalized in the dtype `precision`.

    `map_fn` maps the update over the kernels, and may be a thread pool's.
    """

    def __init__(
        self,
        kernels: list[torch.nn.Parameter],
        weight_decay: float,
        map_fn: Callable[..., Iterable[Any]] = map,
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})
        self._map, self._precision = map_fn, precision

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        list(self._map(self._update, group["params"]))

    @torch.no_grad()
    def _update(self, kernel: Tensor) -> None:
        (group,) = self.param_groups
        assert kernel.grad is not None
        momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
        momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
        direction = kernel.grad.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1)  # channels last
        update = _orthogonalize(direction.flatten(1).to(self._precision))
        size = _ADAM_UPDATE_RMS * max(update.shape) ** 0.5
        kernel.mul_(1 - group["lr"] * group["weight_decay"])
        kernel.sub_(update.view(direction.shape).permute(0, 3, 1, 2), alpha=group["lr"] * size)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by Newton-Schulz iteration."""
    a, b, c = _QUINTIC
    x: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
