"""Findings of a scan that passed quality, made up from a few numbers."""

from ai.core.findings import Findings, Provenance, Quality


def measured(eye="R", gcipl=80.0, center=270.0, irf=0.0, segmenter="s", **others):
    return Findings(
        outcome="analyzed",
        eye=eye,
        quality=Quality(passed=True),
        thickness_um={"total": {"center": center}, "GCIPL": {"annulus": gcipl}},
        fluid_nl={"IRF": irf, "SRF": 0.0, "PED": 0.0},
        models=Provenance(segmenter_sha256=segmenter, classifier_sha256="c", runtime="none"),
        **others,
    )
