"""A differentiable sum of outer products, computed in blocks that fit in the CPU's cache."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_CPU_BLOCK = 512


def sum_of_products(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """out[(i, j), (k, l)] is the sum over n of a[i, n] b[j, n] c[k, n] d[l, n]."""
    out: Tensor = _SumOfProducts.apply(a, b, c, d)  # type: ignore[no-untyped-call]
    return out


class _SumOfProducts(torch.autograd.Function):
    """The sum, with a backward pass that recomputes each block's products.

    Autograd would keep the whole products, and spend most of its time allocating them.
    """

    @staticmethod
    def forward(ctx: Any, *factors: Tensor) -> Tensor:
        ctx.save_for_backward(*factors)
        parts = [_outer(a, b) @ _outer(c, d).T for a, b, c, d in _blocks(factors)]
        return torch.stack(parts).sum(0)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        (out,) = gradients
        parts = [
            (*_outer_grad(out @ _outer(c, d), a, b), *_outer_grad(out.T @ _outer(a, b), c, d))
            for a, b, c, d in _blocks(ctx.saved_tensors)
        ]
        return tuple(torch.cat(blocks, 1) for blocks in zip(*parts, strict=True))


def _blocks(factors: tuple[Tensor, ...]) -> Iterator[tuple[Tensor, ...]]:
    size = factors[0].shape[1] if factors[0].is_cuda else _CPU_BLOCK
    return zip(*(torch.split(factor, size, 1) for factor in factors), strict=True)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, None] * b).flatten(0, 1)


def _outer_grad(gradient: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Backpropagate the gradient of `_outer(a, b)` to `a` and `b`. This overwrites `gradient`."""
    gradient = gradient.view(len(a), len(b), -1)
    return (gradient * b).sum(1), gradient.mul_(a[:, None]).sum(0)
