"""The report's words. What both eyes share is said once."""

from collections.abc import Callable, Sequence

from ai.comparison.inter_eye import CAVEAT, InterEye
from ai.core.findings import MS_CAVEAT, WITHHELD_BECAUSE, Findings
from dicom_io.core.product import PRODUCT, VERSION


def cautions(eyes: Sequence[Findings]) -> list[str]:
    return [f"Caution. {words}" for words in _by_eye(eyes, lambda each: each.cautions)]


def notes(eyes: Sequence[Findings], pair: InterEye | None, *, report_ms: bool) -> list[str]:
    said = [CAVEAT] if pair and pair.difference_um is not None else []
    change = _by_eye(eyes, lambda each: each.change.sentences() if each.change else [])
    if any(each.change and each.change.gcipl for each in eyes):
        change.append("The grey bands are the two limits of noise, about the baseline.")
    said += [" ".join(change)] if change else []
    if report_ms:
        about_ms = _by_eye(eyes, lambda each: [each.ms.reason] if each.ms.reason else [])
        about_ms += _by_eye(eyes, _about_score)
        said.append(" ".join(["Thinning pattern:", *about_ms]))
    assert eyes[0].models is not None
    said.append(
        "Automated quality check passed. Total thickness is ILM to Bruch's membrane, on the ETDRS "
        "grid. The annulus is 4.8 x 4.0 mm. RPE elevation includes drusen. "
        f"n/a and grey: {WITHHELD_BECAUSE}. Axial length is not corrected for. "
        f"{PRODUCT} {VERSION}, segmenter {eyes[0].models.segmenter_sha256[:12]}."
    )
    return said


def pattern(findings: Findings) -> str:
    ms = findings.ms
    score = "" if ms.score is None else f" (score {ms.score:+.2f})"
    return f"{ms.layer} thinning: {ms.outcome.words}{score}"


def _about_score(findings: Findings) -> list[str]:
    ms = findings.ms
    about = (
        f"The score is for research, with a decision threshold of 0. Its region is {ms.region}, "
        f"and its atlas the mean of the model's cohort. {ms.accuracy} {MS_CAVEAT}"
    )
    return [] if ms.score is None else [about]


def _by_eye(eyes: Sequence[Findings], say: Callable[[Findings], list[str]]) -> list[str]:
    """Each eye's own sentences under its name, and then those of both."""
    each_own = [say(each) for each in eyes]
    shared = [words for words in each_own[0] if all(words in own for own in each_own)]
    said = []
    for each, own in zip(eyes, each_own, strict=True):
        if each.eye and (rest := [words for words in own if words not in shared]):
            said.append(" ".join([f"{each.eye.name.capitalize()} eye:", *rest]))
    return [*said, f"Both eyes: {' '.join(shared)}"] if said and shared else said or shared
