"""Turn one eye into an MS finding, or into the reason that it has none."""

from ai.findings import MsFinding, MsOutcome
from ai.fshape.classifier import Classifier
from ai.fshape.eligibility import NotAssessableError, eye_maps
from ai.fshape.mesh import Region
from ai.makes import make_of
from ai.measure.retina import Retina
from ai.models.cards import ClassifierCard, CrossValidation


def score_eye(
    retina: Retina, manufacturer: str, classifier: Classifier, card: ClassifierCard
) -> MsFinding:
    """Raise NotAssessableError for an eye that the model knows nothing about."""
    maps, region = eye_maps(retina), Region.model_validate(card.region)
    if make_of(manufacturer) not in card.makes:
        raise NotAssessableError("The model's cohort has no scan from this make of device.")
    if not region.is_covered_by(maps):
        raise NotAssessableError(
            f"The scan does not cover the model's region of {region.width_mm:g} x "
            f"{region.height_mm:g} mm about the fovea."
        )
    if not (retina.frame.raster.knows_up or region.symmetric):
        raise NotAssessableError("The scan does not say which end is superior.")
    score = round(classifier.score(region.fshape(maps)), 2)
    outcome, reason = call(score, card.accuracy)
    return MsFinding(outcome=outcome, score=score, reason=reason, accuracy=card.accuracy.text())


def call(score: float, measured: CrossValidation) -> tuple[MsOutcome, str | None]:
    if measured.auc_interval[0] <= 0.5:
        return MsOutcome.INDETERMINATE, "The model has not been shown to do better than chance."
    if score > measured.present_above:
        return MsOutcome.PATTERN_PRESENT, None
    if score < measured.not_found_below:
        return MsOutcome.PATTERN_NOT_FOUND, None
    return MsOutcome.INDETERMINATE, (
        f"Scores from {measured.not_found_below:+.2f} to {measured.present_above:+.2f} were "
        "common in both of the model's groups."
    )
