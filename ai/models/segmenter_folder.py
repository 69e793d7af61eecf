"""Save and load the segmentation network."""

from pathlib import Path

from safetensors.torch import load_file, save

from ai.core.errors import UserError
from ai.inference.runtime import Runtime
from ai.models.cards import SegmenterCard, TrainingRun, file_sha256
from ai.network.hardware import one_thread
from ai.network.mdan_unet import MdanUnet
from ai.segmentation.segmenter import Segmenter

_WEIGHTS = "weights.safetensors"
_RESTRICTED = {"duke": "Duke", "jhu": "JHU", "retouch": "RETOUCH"}
_RESEARCH_ONLY = "Non-commercial research only: the terms of the {} data carry over. "
_CREDIT = "The terms of the training data apply; credit the sources named under training."


@one_thread()
def load_network(folder: Path) -> tuple[MdanUnet, SegmenterCard]:
    card = SegmenterCard.read(folder)
    network = MdanUnet(card.width, card.design)
    network.load_state_dict(load_file(folder / card.file))
    return network, card


def load_segmenter(
    folder: Path, runtime: Runtime | None = None, *, to_measure: bool = True
) -> tuple[Segmenter, SegmenterCard]:
    """Load a model folder for inference, on the given runtime or else the fastest.

    With `to_measure`, refuse a model that was not trained on both layers and fluid.
    """
    network, card = load_network(folder)
    if to_measure and not (card.has_layers and card.has_fluid):
        part = "fluid" if card.has_layers else "layers"
        raise UserError(f"The model in {folder} learned no {part}, so it can only be evaluated.")
    # A model of format 1 has a validated overall confidence, but no validated per-surface doubt.
    flags = {"has_layers": card.has_layers, "reports_doubt": card.format > 1}
    return Segmenter(network, runtime, **flags), card


def save_network(
    folder: Path,
    network: MdanUnet,
    training: list[TrainingRun],
    *,
    has_layers: bool = True,
    has_fluid: bool = True,
) -> None:
    """Write the weights and the card, whose terms of use follow from the training data."""
    # Convolution kernels make up nearly all of the file, and float16 is precise enough for them.
    tensors = {
        name: (value.half() if value.dim() == 4 else value).cpu().contiguous()
        for name, value in network.state_dict().items()
    }
    (folder / _WEIGHTS).write_bytes(save(tensors))
    used = [name for kind, name in _RESTRICTED.items() if any(kind in r.people for r in training)]
    SegmenterCard(
        file=_WEIGHTS,
        sha256=file_sha256(folder / _WEIGHTS),
        terms=(_RESEARCH_ONLY.format(" and ".join(used)) if used else "") + _CREDIT,
        architecture=network.design.architecture,
        width=network.width,
        design=network.design,
        has_layers=has_layers,
        has_fluid=has_fluid,
        training=training,
    ).write(folder)
