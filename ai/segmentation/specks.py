"""Remove small pockets of fluid that no neighbouring B-scan confirms."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.core.anatomy import Fluid

# The cross-section under which a pocket is a speck, chosen on validation eyes.
_SPECK_UM2 = {Fluid.IRF: 1000, Fluid.SRF: 2000, Fluid.PED: 2000}
_NEAR_MM = 0.05


def drop_specks(
    fluid: NDArray[np.uint8], axial_mm: float, lateral_mm: float, *, adjacent: bool
) -> None:
    """Erase from `fluid` each speck with none of its kind nearby in a neighbouring B-scan.

    Only the lateral position is compared, since the eye moves in depth. If the B-scans are not
    `adjacent`, every speck is erased.
    """
    near = 2 * round(_NEAR_MM / lateral_mm) + 1
    wet = [n for n, bscan in enumerate(fluid) if bscan.max()]
    for label, kind in enumerate(Fluid, 1):
        present = np.zeros_like(fluid[:, 0], bool)
        for n in wet:
            present[n] = (fluid[n] == label).any(0)
        padded = np.pad(ndimage.maximum_filter1d(present, near), ((1, 1), (0, 0)))
        confirmed = (padded[:-2] | padded[2:]) & adjacent
        for n in np.flatnonzero(present.any(1)).tolist():
            rows = np.flatnonzero((fluid[n] == label).any(1))
            part = fluid[n, rows[0] : rows[-1] + 1]
            pockets, _ = ndimage.label(part == label, np.ones((3, 3)))
            kept = np.bincount(pockets.ravel()) * axial_mm * lateral_mm * 1e6 >= _SPECK_UM2[kind]
            kept[0] = kept[pockets[:, confirmed[n]]] = True
            part[~kept[pockets]] = 0
