"""Compare the AUC of F-shape with that of its baselines, on simulated cohorts of whole cubes.

Usage: python -m benchmarks.simulated_cohort CUBE.dcm
"""

import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ai.fshape.cohort import Cohort, CohortEye
from ai.fshape.cross_validation import Baselines, Split
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.intervals import auc_gain, compute_metrics
from ai.fshape.metrics import Method
from ai.fshape.region import common_region
from benchmarks.simulation import Thinning, Variation, diffuse, focal, real_eye

TRAINING, TEST = 40, 80
SCENARIOS = {
    "9% everywhere; warps of 0.3 mm": (diffuse(0.09), Variation(0.3)),
    "10% focal; warps of 0.3 mm": (focal(0.1), Variation(0.3)),
    "20% focal; warps of 0.3 mm": (focal(0.2), Variation(0.3)),
    "20% focal; warps of 0.6 mm": (focal(0.2), Variation(0.6)),
}


def run(real: EyeMaps, thinning: Thinning, variation: Variation) -> dict[str, object]:
    """Simulate a cohort in which every second eye is thinned. Return the AUCs and their gains."""
    rng, eyes = np.random.default_rng(0), []
    for k in range(TRAINING + TEST):
        maps = variation.eye(real, thinning if k % 2 else diffuse(0), rng)
        eyes.append(CohortEye("", str(k), bool(k % 2), "simulated", maps))
    cohort = Cohort(eyes, common_region([eye.maps for eye in eyes], symmetric=False))
    is_test = np.arange(len(eyes)) >= TRAINING
    split = Split(cohort, is_test, cohort.register(is_test).residuals)
    fshape, test_groups = split.scores(split.fit(cohort.groups)), cohort.groups[is_test]
    scores = {Method.FSHAPE: fshape} | Baselines(cohort).scores(is_test, cohort.groups)
    return {method: compute_metrics(each, test_groups).auc for method, each in scores.items()} | {
        f"Gain over {method}": auc_gain(fshape, scores[method], test_groups)
        for method in (Method.UNREGISTERED, Method.ETDRS)
    }


def main(cube: Path) -> None:
    real = real_eye(cube)
    print(f"Simulated. AUC on {TEST} eyes, after fitting on {TRAINING} others.")
    for title, scenario in SCENARIOS.items():
        print(f"\n{title}\n{tabulate(run(real, *scenario).items())}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
