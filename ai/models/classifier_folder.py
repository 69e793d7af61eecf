"""Store and load the F-shape classifier, with the segmenter that it was fitted with."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ai.errors import UserError
from ai.fshape import classifier as svm
from ai.fshape import registration
from ai.fshape.classifier import Classifier
from ai.fshape.cohort import Cohort
from ai.fshape.mesh import FShape
from ai.models.cards import (
    CARD,
    SEGMENTER_INSIDE,
    ClassifierCard,
    CrossValidation,
    SegmenterCard,
    file_sha256,
)

_ARRAYS = "classifier.npz"


def load_classifier(folder: Path) -> tuple[Classifier, ClassifierCard]:
    card = ClassifierCard.read(folder)
    if SegmenterCard.read(folder / SEGMENTER_INSIDE).sha256 != card.segmenter_sha256:
        raise UserError(f"The classifier in {folder} was not fitted with the segmenter inside it.")
    with np.load(folder / card.file) as a:
        template = FShape(*(torch.from_numpy(a[k]) for k in ("vertices", "signal", "triangles")))
        return Classifier(
            template, a["mean"], a["components"], a["weights"], float(a["intercept"])
        ), card


def save_classifier(
    folder: Path,
    classifier: Classifier,
    cohort: Cohort,
    accuracy: CrossValidation,
    segmenter_folder: Path,
    credit: str,
) -> ClassifierCard:
    segmenter, inside = SegmenterCard.read(segmenter_folder), folder / SEGMENTER_INSIDE
    inside.mkdir(parents=True, exist_ok=True)
    if not inside.samefile(segmenter_folder):
        for name in (CARD, segmenter.file):
            shutil.copyfile(segmenter_folder / name, inside / name)
    np.savez(
        folder / _ARRAYS,
        vertices=classifier.template.vertices.numpy(),
        signal=classifier.template.signal.numpy(),
        triangles=classifier.template.triangles.numpy(),
        mean=classifier.mean,
        components=classifier.components,
        weights=classifier.weights,
        intercept=classifier.intercept,
    )
    card = ClassifierCard(
        file=_ARRAYS,
        sha256=file_sha256(folder / _ARRAYS),
        terms=f"The terms of the cohort's data apply, and the segmenter's. {segmenter.terms}",
        segmenter_sha256=segmenter.sha256,
        data=credit,
        eyes=len(cohort.eyes),
        makes=sorted({eye.make for eye in cohort.eyes}),
        region=cohort.region.model_dump(),
        recipe={
            "deformation_mm": registration.DEFORMATION_MM,
            "scales": [asdict(scale) for scale in registration.SCALES],
            "match_weight": registration.MATCH_WEIGHT,
            "residual_weight": registration.RESIDUAL_WEIGHT,
            "components": len(classifier.components),
            "svm_c": svm.SVM_C,
        },
        accuracy=accuracy,
    )
    card.write(folder)
    return card
