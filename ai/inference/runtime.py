"""The ways that the network can run. Each result names the one that made it."""

from enum import StrEnum


class Runtime(StrEnum):
    """The fastest comes first."""

    CUDA_FLOAT16 = "cuda float16"
    CUDA_FLOAT32 = "cuda float32"
    CPU_BFLOAT16 = "cpu bfloat16"
    CPU_FLOAT32 = "cpu float32"  # the reference for the others

    @property
    def device(self) -> str:
        return self.split()[0]

    @property
    def precision(self) -> str:
        return self.split()[1]
