"""List the tests that `evaluate` can run on a segmenter, and record their results in its card."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ai.datasets.readers import READERS, Reader
from ai.evaluation import devices, doubt, dry_eyes, layers, retouch, rings, robustness
from ai.evaluation.by_disease import eval_test_set
from ai.evaluation.results import EvalResult
from ai.models.cards import SegmenterCard
from ai.segmentation.segmenter import Segmenter

_KERMANY = "Heidelberg Spectralis; diabetic oedema, neovascular AMD or drusen"
_UNAL = "Zeiss Cirrus; AMD, diabetic oedema, vein occlusion, or controls without oedema"
_OCTID = "Zeiss Cirrus; healthy, AMD, serous detachment, diabetic retinopathy or macular hole"


@dataclass(frozen=True)
class EvalTask:
    """One test of a segmenter: the folder of its data, and the function that runs it."""

    folder: str  # relative to the data folder
    run: Callable[[Segmenter, Path], EvalResult]


def list_tasks(card: SegmenterCard, site: Reader) -> dict[str, EvalTask]:
    """The tests that apply to this model, by name. `site` reads a site's own DICOM labels."""
    seen = card.people_seen

    def bscan_set(kind: str, folder: str, title: str, what: str) -> EvalTask:
        reader = (READERS | {"dicom": site})[kind]
        run = partial(eval_test_set, seen=seen(kind), reader=reader, title=title, what=what)
        return EvalTask(folder, run)

    layer_tests = {
        "duke": EvalTask("duke_dme", layers.eval_duke),
        "tian": EvalTask("tian_healthy", dry_eyes.eval_tian),
        "bonn": EvalTask("bonn_amd", dry_eyes.eval_bonn),
        "jhu": EvalTask("jhu_ms", partial(dry_eyes.eval_jhu, seen=seen("jhu"))),
        "nr206": EvalTask("nr206_cirrus", dry_eyes.eval_nr206),
        "octid": bscan_set("octid", "octid_cirrus", "OCTID test", _OCTID),
        "cubes": EvalTask("spectralis_cubes", partial(devices.eval_cubes, seen=seen("cubes"))),
        "rings": EvalTask("ring_scans", rings.eval_rings),
        "posterized": EvalTask("tian_healthy", robustness.eval_posterized),
        "resampled": EvalTask("bonn_amd", robustness.eval_resampled),
    }
    fluid_tests = {
        "kermany": bscan_set("kermany", "kermany_fluid", "Kermany test", _KERMANY),
        "unal": bscan_set("unal", "unal_cirrus", "UNAL test", _UNAL),
        "retouch": EvalTask("retouch", partial(retouch.eval_retouch, seen=seen("retouch"))),
    }
    both_tests = {
        "duke_fluid": EvalTask("duke_dme", layers.eval_duke_fluid),
        "resampled_fluid": EvalTask("duke_dme", robustness.eval_resampled_fluid),
    }
    groups = (
        (card.has_layers, layer_tests),
        (card.has_layers and card.format > 1, {"doubt": EvalTask("duke_dme", doubt.eval_doubt)}),
        (card.has_fluid, fluid_tests),
        (card.has_layers and card.has_fluid, both_tests),
        (True, {"site": bscan_set("dicom", "site", "Site", "The site's own scans")}),
    )
    return {name: trial for applies, tests in groups if applies for name, trial in tests.items()}


def record(folder: Path, name: str, outcome: EvalResult | None, runtime: str) -> None:
    """Write a test's result into the card of the model in `folder`.

    With no `outcome`, the card says that the data was not available, unless it already has a
    result.
    """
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
