"""Test sets beyond the paper's: healthy eyes, drusen, fluid, and thickness in people with MS."""

import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ai.anatomy import BM, IPL_INL, ISE_OS, RNFL_GCL, Fluid
from ai.datasets import kermany, tian
from ai.datasets.example import May
from ai.segmentation.segmenter import Segmenter

Figures = dict[str, float]
_BONN_MM = (0.003872, 0.011182)
_JHU_MM = (0.00387, 0.0058)


def healthy_surfaces(segmenter: Segmenter, folder: Path) -> Figures:
    """ISE/OS is left out, since this set traces another line."""
    errors, has_fluid = [], []
    for subject in tian.TEST_SUBJECTS:
        images, traced = tian.read_subject(folder, subject)
        found = segmenter.segment(images, tian.AXIAL_MM, tian.LATERAL_MM)
        errors.append(np.delete(np.abs(found.surfaces - traced), ISE_OS, 1).mean())
        has_fluid += [bscan.any() for bscan in found.fluid]
    return {
        "mean surface error, um": float(np.mean(errors)) * tian.AXIAL_MM * 1000,
        "share of B-scans with any fluid class": float(np.mean(has_fluid)),
    }


def bruchs_membrane(segmenter: Segmenter, folder: Path) -> Figures:
    with np.load(folder / "volume.npz") as file:
        found, traced = segmenter.segment(file["images"], *_BONN_MM), file["bm"]
    error = np.nanmean(np.abs(found.surfaces[:, BM] - traced))
    return {"mean error of Bruch's membrane, um": float(error) * _BONN_MM[0] * 1000}


def fluid_dice(segmenter: Segmenter, folder: Path) -> Figures:
    """Pooled over pixels. Every pixel counts, those under other lesions' outlines too."""
    overlap, size = np.zeros((2, len(Fluid)))
    for example in kermany.examples(folder, kermany.people_in(folder, "test")):
        found = segmenter.segment([example.image], example.axial_mm, example.lateral_mm).fluid[0]
        for k, fluid in enumerate(Fluid):
            guess, truth = found == k + 1, example.fluid == May[fluid]
            overlap[k] += (guess & truth).sum()
            size[k] += guess.sum() + truth.sum()
    return {f"{fluid} Dice": float(2 * overlap[k] / size[k]) for k, fluid in enumerate(Fluid)}


def gcipl_means(segmenter: Segmenter, folder: Path) -> Figures:
    """Each strip's seven B-scans, against the authors' mean over the ten central ones."""
    with (folder / "manual_means.csv").open(newline="", encoding="utf-8-sig") as file:
        manual = {row["subject"]: float(row["GCIPL_central_um"]) for row in csv.DictReader(file)}
    pairs = []
    for path in sorted((folder / "strips").glob("*.npz")):
        with np.load(path) as strip:
            surfaces = segmenter.segment(strip["images"], *_JHU_MM).surfaces
        rows = (surfaces[:, IPL_INL] - surfaces[:, RNFL_GCL]).mean()
        pairs.append((rows * _JHU_MM[0] * 1000, manual[path.stem]))
    ours, theirs = np.transpose(pairs)
    return {
        "correlation of mean GCIPL": float(np.corrcoef(ours, theirs)[0, 1]),
        "ours minus manual, um": float((ours - theirs).mean()),
    }


# By the folder that holds each set.
OTHER_SETS: dict[str, tuple[str, Callable[[Segmenter, Path], Figures]]] = {
    "tian_healthy": ("Tian 6 and 7", healthy_surfaces),
    "bonn_amd": ("Bonn", bruchs_membrane),
    "kermany_fluid": ("Kermany test", fluid_dice),
    "jhu_ms": ("JHU strips", gcipl_means),
}
