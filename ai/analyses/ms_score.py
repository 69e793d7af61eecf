"""Turn one eye into an MS finding, or into the reason that it has none."""

from ai.core.findings import MsFinding, MsOutcome
from ai.core.makes import make_of
from ai.fshape.classifier import Classifier
from ai.fshape.eye_maps import EyeMaps, NotAssessableError
from ai.fshape.metrics import CrossValidation
from ai.measure.maps import Thinning
from ai.measure.retina import Retina
from ai.models.cards import ClassifierCard


def score_eye(
    retina: Retina, manufacturer: str, classifier: Classifier, card: ClassifierCard
) -> tuple[MsFinding, Thinning]:
    """Raise NotAssessableError for an eye that the model knows nothing about."""
    maps, region = EyeMaps.of(retina), classifier.region
    if make_of(manufacturer) not in card.makes:
        raise NotAssessableError("The model's cohort has no scan from this make of device.")
    if not region.is_covered_by(maps):
        raise NotAssessableError(f"The readable scan does not cover the model's region: {region}.")
    if not (retina.frame.raster.knows_up or region.symmetric):
        raise NotAssessableError("The scan does not say which end is superior.")
    residual = classifier.residual(maps)
    if classifier.rule.is_lost(residual):
        raise NotAssessableError("The eye is unlike any in the model's cohort.")
    score = round(float(classifier.rule.scores(residual)[0]), 2)
    outcome, reason = call(score, card.accuracy)
    finding = MsFinding(
        outcome=outcome,
        score=score,
        reason=reason,
        accuracy=card.accuracy.text(),
        layer=classifier.layer,
        region=str(region),
    )
    return finding, Thinning(*region.mesh(), residual)


def call(score: float, measured: CrossValidation) -> tuple[MsOutcome, str | None]:
    if measured.beats_chance():
        if measured.present_above is not None and score > measured.present_above:
            return MsOutcome.PATTERN_PRESENT, None
        if measured.not_found_below is not None and score < measured.not_found_below:
            return MsOutcome.PATTERN_NOT_FOUND, None
    return MsOutcome.INDETERMINATE, measured.calls()
