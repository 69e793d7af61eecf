"""Measure real circles about the disc against their reference lines, thinned, and turned.

python -m benchmarks.rings FOLDER

FOLDER holds an .npz file for each circle: `image`, running from temporal through superior;
`surfaces`, the rows of the ILM and the RNFL's outer edge first; `axial_mm`, `diameter_mm`, `eye`.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage
from tabulate import tabulate

from ai.analyses.analyzer import Analyzer
from ai.core.anatomy import Eye
from ai.core.ring import GLOBAL, PRNFL, SECTORS, Circle
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.core.volume import Raster, Volume

LOSSES_UM = 6, 20, 40


def reference_um(rnfl_um):
    """The global mean and each sector's, of a profile that is complete."""
    degrees = np.linspace(0, 360, len(rnfl_um), endpoint=False)
    arcs = {GLOBAL: (0, 360), **SECTORS}.values()
    return np.array([rnfl_um[(degrees - a) % 360 < b - a].mean() for a, b in arcs])


def thinned(image, top, bottom, share):
    """Squeeze the RNFL of each column by `share` towards its outer edge, and lower the vitreous."""
    rows, drop = np.arange(len(image)), (bottom - top) * share
    source = [
        np.interp(rows, [-999 + d, t + d, b, 9999], [-999, t, b, 9999])
        for t, b, d in zip(top, bottom, drop, strict=True)
    ]
    where = np.transpose(source), np.broadcast_to(np.arange(image.shape[1]), image.shape)
    return ndimage.map_coordinates(image, where, order=1, mode="mirror")


def measure_file(analyzer, path):
    """Return the errors of one circle: against the reference, of each loss, and once turned."""
    ring = np.load(path)
    image, axial_mm, columns = ring["image"], float(ring["axial_mm"]), ring["image"].shape[1]
    top, bottom = (
        np.interp(range(columns), np.flatnonzero(known), line[known], period=columns)
        for line, known in ((each, np.isfinite(each)) for each in ring["surfaces"][:2])
    )
    rnfl_um = (bottom - top) * axial_mm * 1000

    def measure(bscan, **place):
        circle = Circle(diameter_mm=ring["diameter_mm"], frame=1, **{"start_deg": 0} | place)
        raster = Raster.of_circle(circle, axial_mm, columns)
        volume = Volume(bscan[None], raster, Eye(str(ring["eye"])), "Heidelberg", circles=(circle,))
        findings = analyzer.analyze(volume).findings
        if not findings.thickness_um:
            print(path.stem, findings.reason)
            return np.full(1 + len(SECTORS), np.nan)
        return np.array(list(findings.thickness_um[PRNFL].values()), float)

    own = measure(image)
    losses = (
        own[0] - measure(thinned(image, top, bottom, um / rnfl_um.mean()))[0] for um in LOSSES_UM
    )
    step = columns // 3
    turned = measure(
        np.roll(image, -step, 1)[:, ::-1], is_reversed=True, start_deg=(step - 1) * 360 / columns
    )
    return [path.stem, own[0], *(own - reference_um(rnfl_um)), *losses, abs(turned - own).max()]


if __name__ == "__main__":
    shipped = Analyzer(SHIPPED_SEGMENTER, SHIPPED_CLASSIFIER)
    rows = [measure_file(shipped, each) for each in sorted(Path(sys.argv[1]).glob("*.npz"))]
    zones = ("".join(word[0] for word in each.split("_")).upper() for each in [GLOBAL, *SECTORS])
    titles = ["Circle", "Global", *zones, *(f"Loss {um}" for um in LOSSES_UM), "Turned"]
    print(tabulate(rows, titles, "github", floatfmt=".1f"))
