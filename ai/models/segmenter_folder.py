"""Store and load the segmentation network."""

from pathlib import Path

from safetensors.torch import load_file, save

from ai.models.cards import SegmenterCard, TrainingRun, file_sha256
from ai.network.mdan_unet import MdanUnet

_WEIGHTS = "weights.safetensors"
_RESEARCH_ONLY = "Non-commercial research only: the terms of the Duke data carry over."
_CREDIT = "The terms of the training data apply; credit the sources named under training."


def load_network(folder: Path) -> tuple[MdanUnet, SegmenterCard]:
    card = SegmenterCard.read(folder)
    network = MdanUnet(card.width)
    network.load_state_dict(load_file(folder / card.file))
    return network, card


def save_network(folder: Path, network: MdanUnet, training: list[TrainingRun]) -> None:
    # Kernels are nearly all of the size, and half precision holds them well.
    tensors = {
        name: (value.half() if value.dim() == 4 else value).cpu().contiguous()
        for name, value in network.state_dict().items()
    }
    (folder / _WEIGHTS).write_bytes(save(tensors))
    saw_duke = any("duke" in run.people for run in training)
    SegmenterCard(
        file=_WEIGHTS,
        sha256=file_sha256(folder / _WEIGHTS),
        terms=f"{_RESEARCH_ONLY} {_CREDIT}" if saw_duke else _CREDIT,
        width=network.width,
        training=training,
    ).write(folder)
