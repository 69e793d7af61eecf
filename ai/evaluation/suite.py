"""List the tests that `evaluate` can run on a segmenter, and record their results in its card."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ai.datasets.readers import READERS, Reader
from ai.evaluation import devices, doubt, dry_eyes, layers, retouch, robustness
from ai.evaluation.sick_eyes import on_test_people
from ai.evaluation.trial_result import TrialResult
from ai.models.cards import SegmenterCard
from ai.segmentation.segmenter import Segmenter

_KERMANY = "Heidelberg Spectralis; diabetic oedema, neovascular AMD or drusen"
_UNAL = "Zeiss Cirrus; AMD, diabetic oedema, vein occlusion, or controls without oedema"
_OCTID = "Zeiss Cirrus; healthy, AMD, serous detachment, diabetic retinopathy or macular hole"


@dataclass(frozen=True)
class Trial:
    """One test of a segmenter: the folder of its data, and the function that runs it."""

    folder: str  # relative to the data folder
    run: Callable[[Segmenter, Path], TrialResult]


def trials(card: SegmenterCard, site: Reader) -> dict[str, Trial]:
    """The tests that apply to this model, by name. `site` reads a site's own DICOM labels."""
    seen = card.people_seen

    def bscan_set(kind: str, folder: str, title: str, what: str) -> Trial:
        reader = (READERS | {"dicom": site})[kind]
        run = partial(on_test_people, seen=seen(kind), reader=reader, title=title, what=what)
        return Trial(folder, run)

    layer_tests = {
        "duke": Trial("duke_dme", layers.on_duke),
        "tian": Trial("tian_healthy", dry_eyes.on_tian),
        "bonn": Trial("bonn_amd", dry_eyes.on_bonn),
        "jhu": Trial("jhu_ms", partial(dry_eyes.on_jhu, seen=seen("jhu"))),
        "nr206": Trial("nr206_cirrus", dry_eyes.on_nr206),
        "octid": bscan_set("octid", "octid_cirrus", "OCTID test", _OCTID),
        "cubes": Trial("spectralis_cubes", partial(devices.on_device_cubes, seen=seen("cubes"))),
        "rings": Trial("ring_scans", devices.on_rings),
        "posterized": Trial("tian_healthy", robustness.on_posterized),
        "resampled": Trial("bonn_amd", robustness.on_resampled),
    }
    fluid_tests = {
        "kermany": bscan_set("kermany", "kermany_fluid", "Kermany test", _KERMANY),
        "unal": bscan_set("unal", "unal_cirrus", "UNAL test", _UNAL),
        "retouch": Trial("retouch", partial(retouch.on_retouch, seen=seen("retouch"))),
    }
    both_tests = {
        "duke_fluid": Trial("duke_dme", layers.on_duke_fluid),
        "resampled_fluid": Trial("duke_dme", robustness.on_resampled_fluid),
    }
    groups = (
        (card.has_layers, layer_tests),
        (card.has_layers and card.format > 1, {"doubt": Trial("duke_dme", doubt.on_doubt)}),
        (card.has_fluid, fluid_tests),
        (card.has_layers and card.has_fluid, both_tests),
        (True, {"site": bscan_set("dicom", "site", "Site", "The site's own scans")}),
    )
    return {name: trial for applies, tests in groups if applies for name, trial in tests.items()}


def record(folder: Path, name: str, outcome: TrialResult | None, runtime: str) -> None:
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
