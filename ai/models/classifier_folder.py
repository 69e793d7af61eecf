"""Save and load the F-shape classifier, with the segmenter that it was fitted with."""

import math
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ai.core.errors import UserError
from ai.core.shipped import SEGMENTER_DIR
from ai.fshape.classifier import Classifier, DecisionRule
from ai.fshape.metrics import CrossValidation
from ai.fshape.region import Region
from ai.fshape.shape import FShape
from ai.fshape.svm import Svm
from ai.models.cards import CARD, ClassifierCard, SegmenterCard, file_sha256

if TYPE_CHECKING:  # scoring need not import scikit-learn
    from ai.fshape.cohort import Cohort
    from ai.fshape.fitting import FittedRule

_ARRAYS = "classifier.npz"


def load_classifier(folder: Path) -> tuple[Classifier, ClassifierCard]:
    """Load a classifier folder, and check that it contains the segmenter that its card names."""
    card = ClassifierCard.read(folder)
    if SegmenterCard.read(folder / SEGMENTER_DIR).sha256 != card.segmenter_sha256:
        raise UserError(f"The classifier in {folder} was not fitted with the segmenter inside it.")
    with np.load(folder / card.file) as file:
        arrays, region, recipe = dict(file), Region.model_validate(card.region), card.recipe
    if card.format == 1:
        # Format 1 holds a linear SVM, with a weight for each component, and a mesh of 300 cells.
        arrays |= {"support": np.eye(len(arrays["weights"])), "reach": np.array(np.inf)}
        step_mm = max(0.125, math.sqrt(region.width_mm * region.height_mm / 300))
        region = region.model_copy(update={"step_mm": step_mm})
        recipe = recipe.model_copy(update={"level": False})
    svm = Svm(card.svm, arrays["support"], arrays["weights"], float(arrays["intercept"]))
    reach = float(arrays["reach"])
    rule = DecisionRule(arrays["mean"], arrays["components"], svm, reach, card.age_trend)
    return Classifier(region, card.layer, FShape.from_arrays(arrays), recipe, rule), card


def save_classifier(
    folder: Path,
    template: FShape,
    fitted: "FittedRule",
    cohort: "Cohort",
    accuracy: CrossValidation,
    segmenter_folder: Path,
    credit: str,
) -> None:
    """Write a classifier folder: the arrays, the card and a copy of the segmenter."""
    segmenter, bundled = SegmenterCard.read(segmenter_folder), folder / SEGMENTER_DIR
    bundled.mkdir(parents=True, exist_ok=True)
    if not bundled.samefile(segmenter_folder):
        for name in (CARD, *segmenter.files()):
            shutil.copyfile(segmenter_folder / name, bundled / name)
    rule = fitted.rule
    np.savez(
        folder / _ARRAYS,
        allow_pickle=False,
        **template.arrays(),
        mean=rule.mean,
        components=rule.components,
        reach=rule.reach,
        support=rule.svm.support,
        weights=rule.svm.weights,
        intercept=rule.svm.intercept,
    )
    ClassifierCard(
        file=_ARRAYS,
        sha256=file_sha256(folder / _ARRAYS),
        terms=f"The terms of the cohort's data apply, and the segmenter's. {segmenter.terms}",
        segmenter_sha256=segmenter.sha256,
        data=credit,
        eyes=len(cohort.eyes),
        makes=sorted({eye.make for eye in cohort.eyes}),
        layer=cohort.layer,
        region=cohort.region.model_dump(),
        focus=asdict(fitted.focus),
        recipe=cohort.recipe,
        components=len(rule.components),
        svm=rule.svm.settings,
        age_trend=rule.age_trend,
        accuracy=accuracy,
    ).write(folder)
