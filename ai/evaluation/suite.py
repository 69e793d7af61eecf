"""Every test of a segmenter, and how its outcome is kept in the model's card."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ai.datasets.readers import Reader
from ai.evaluation import dry_eyes, fluid, layers, robustness
from ai.evaluation.outcome import Outcome
from ai.models.cards import SegmenterCard
from ai.segmentation.segmenter import Segmenter


@dataclass(frozen=True)
class Trial:
    folder: str  # below the data folder
    run: Callable[[Segmenter, Path], Outcome]


def trials(card: SegmenterCard, site: Reader) -> dict[str, Trial]:
    """Those that the model can sit, by name."""
    seen = card.has_seen
    on_site = partial(fluid.on_test_people, reader=site, title="Site", what="The site's own scans")
    on_kermany = partial(fluid.on_kermany, seen=seen("kermany"))
    on_retouch = partial(fluid.on_retouch, seen=seen("retouch"))
    every = {
        "duke": (card.has_layers, Trial("duke_dme", layers.on_duke)),
        "tian": (card.has_layers, Trial("tian_healthy", dry_eyes.on_tian)),
        "bonn": (card.has_layers, Trial("bonn_amd", dry_eyes.on_bonn)),
        "jhu": (card.has_layers, Trial("jhu_ms", partial(dry_eyes.on_jhu, seen=seen("jhu")))),
        "nr206": (card.has_layers, Trial("nr206_cirrus", dry_eyes.on_nr206)),
        "kermany": (card.has_fluid, Trial("kermany_fluid", on_kermany)),
        "retouch": (card.has_fluid, Trial("retouch", on_retouch)),
        "site": (True, Trial("site", partial(on_site, seen=seen("dicom")))),
        "posterized": (card.has_layers, Trial("tian_healthy", robustness.on_posterized)),
        "resampled": (card.has_layers, Trial("bonn_amd", robustness.on_resampled)),
    }
    return {name: trial for name, (applies, trial) in every.items() if applies}


def record(folder: Path, name: str, outcome: Outcome | None, runtime: str) -> None:
    """With no outcome, the card says that the data was not there, unless it holds figures."""
    card = SegmenterCard.read(folder)
    if outcome is None:
        card.accuracy.setdefault(name, "Not tested: the data was not available.")
    else:
        card.accuracy[name] = {
            "tested_on": outcome.tested_on,
            "command": f"octopacs evaluate --data DATA --model MODEL --only {name}",
            "training_runs": len(card.training),
            "runtime": runtime,
            "figures": {
                table.title: {
                    label: {column: round(value, 4) for column, value in row.items()}
                    for label, row in table.rows.items()
                }
                for table in outcome.tables
            },
        }
    card.write(folder)
