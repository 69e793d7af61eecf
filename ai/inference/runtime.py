"""The devices and precisions that the network can run in. Each result records the one it used."""

from enum import StrEnum


class Runtime(StrEnum):
    """A device and a precision for inference. The members are listed fastest first."""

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
