"""The F-shape (functional shape) type."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class FShape:
    """A triangulated surface with a scalar signal at each vertex."""

    vertices: Tensor  # (n, 3) in mm: nasal, superior, and the ILM's height
    signal: Tensor  # (n,) in µm: a layer's thickness
    triangles: Tensor  # (t, 3); each consecutive pair makes up one grid cell

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "FShape":
        return cls(*(torch.from_numpy(arrays[each.name]) for each in fields(cls)))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.numpy() for name, tensor in vars(self).items()}

    def to(self, device: torch.device, dtype: torch.dtype) -> "FShape":
        return FShape(
            self.vertices.to(device, dtype),
            self.signal.to(device, dtype),
            self.triangles.to(device),
        )

    def vertex_areas(self) -> Tensor:
        """Each vertex's area: a third of each triangle at it. These weight a signal's L2 norm."""
        i, j, k = self.vertices[self.triangles].unbind(1)
        thirds = torch.linalg.cross(j - i, k - i).norm(dim=1).repeat_interleave(3) / 6
        return torch.zeros_like(self.signal).index_add(0, self.triangles.ravel(), thirds)
