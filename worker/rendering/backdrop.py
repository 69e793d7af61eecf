"""The picture under a cube's maps: the fundus photograph, or else an en-face projection."""

from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ai.core.anatomy import BM, ISM_ISE
from ai.measure.maps import Map
from ai.measure.retina import Retina
from dicom_io.reading.files import read_header
from dicom_io.reading.localizer import localizer_uid
from dicom_io.reading.scan import SourceScan
from dicom_io.reading.study import Study
from worker.rendering.bscan_pixels import to_gray
from worker.rendering.fundus import locate_bscans, read_fundus

HALF_MM = 3  # from the fovea to each edge of a map
_SIDE, _SLAB_SAMPLES = 360, 8
_MIN_CONTRAST = 8  # grey levels; some exports send a blank photograph


@dataclass(frozen=True)
class Backdrop:
    """A grey picture of the square that the maps span, in their orientation."""

    jpeg: bytes
    is_photograph: bool

    @property
    def name(self) -> str:
        return "the fundus photograph" if self.is_photograph else "an en-face projection"


def grid_mm(side: int) -> tuple[Map, Map]:
    """Return the x and y of each pixel of a map that is `side` pixels across."""
    axis = ((np.arange(side) + 0.5) / side * 2 - 1) * HALF_MM
    x, y = np.meshgrid(axis, axis)
    return x, y


def make_backdrop(scan: SourceScan, retina: Retina, study: Study) -> Backdrop:
    photograph = None
    with suppress(Exception):  # a damaged photograph must not cost the scan its result
        photograph = _photograph(scan, retina, study)
    values = _projection(scan, retina) if photograph is None else photograph
    gray = to_gray(values, *np.percentile(values[::3, ::3], (1, 99.5)))
    Image.fromarray(gray).save(jpeg := BytesIO(), "JPEG", quality=75, optimize=True)
    return Backdrop(jpeg.getvalue(), photograph is not None)


def _photograph(scan: SourceScan, retina: Retina, study: Study) -> NDArray[np.float32] | None:
    """Cut the maps' square out of the localizer, by where the B-scans' ends lie on it."""
    wanted = localizer_uid(scan.header)
    path = next((each.path for each in study if each.instance_uid == wanted), None)
    if not path or not (lines := locate_bscans(scan.header, read_header(path))):
        return None
    picture = read_fundus(path).convert("L")
    ends = np.reshape(lines, (-1, 2, 2))[scan.placement.order] * picture.size
    x, y = (
        each[:, [0, -1]].ravel() for each in retina.frame.positions(retina.readable.total.shape)
    )
    in_square = [*((np.array([x, y]) / HALF_MM + 1) * _SIDE / 2), np.ones_like(x)]
    on_picture = ends[:, :: -1 if scan.placement.mirrored else 1].reshape(-1, 2)
    affine = np.linalg.lstsq(np.transpose(in_square), on_picture)[0].T.ravel().tolist()
    size, beyond = (_SIDE, _SIDE), round(float(np.asarray(picture).mean()))
    square = picture.transform(
        size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR, fillcolor=beyond
    )
    values = np.asarray(square, np.float32)
    return values if np.ptp(values) >= _MIN_CONTRAST else None


def _projection(scan: SourceScan, retina: Retina) -> NDArray[np.float32]:
    """Average the photoreceptors and the RPE, where the vessels cast their shadows."""
    bscans, surfaces = scan.volume.bscans, retina.segmentation.surfaces
    shares = np.linspace(0, 1, _SLAB_SAMPLES, dtype=np.float32)[:, None]
    rows = surfaces[:, [ISM_ISE]] * (1 - shares) + surfaces[:, [BM]] * shares
    slab = np.take_along_axis(
        bscans, np.nan_to_num(rows).clip(0, bscans.shape[1] - 1).astype(int), 1
    )
    means = slab.mean(1)
    means /= np.median(means, axis=1, keepdims=True).clip(1e-6)  # B-scans differ in brightness
    sampled = retina.frame.sample(np.where(retina.readable.total, means, 1), *grid_mm(_SIDE))
    return np.nan_to_num(sampled, nan=1).astype(np.float32)
