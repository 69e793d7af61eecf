"""Ring scans of the phantom as DICOM objects."""

from dataclasses import replace
from functools import cache

import numpy as np

from ai.core.anatomy import Eye
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import item
from tests.support.ring_phantom import make_ring_phantom

SHAPE = 288, 384


@cache
def ring_phantom(loss_um=0, diameter_mm=3.5):
    return make_ring_phantom(loss_um=loss_um, diameter_mm=diameter_mm, shape=SHAPE)


def ring_scan(eye="R", *, loss_um=0, diameters=(3.5,), lines=0, start=0, step=1, **attributes):
    """An object of `lines` radial B-scans and then the circles, located at 10 µm a pixel.

    Each circle begins `start` columns past temporal, and runs through superior if `step` is 1.
    """
    volumes = [ring_phantom(loss_um, each).volume for each in diameters]
    columns = (start + step * np.arange(SHAPE[1])) % SHAPE[1]
    frames = [np.zeros(SHAPE, np.uint8)] * lines + [e.bscans[0][:, columns] for e in volumes]
    scan = build_tomogram(replace(volumes[0], bscans=np.stack(frames), eye=Eye.RIGHT, circles=()))
    scan.update({"ImageLaterality": eye, "StudyDate": "20260105", "SeriesDescription": "IR"})
    scan.update(attributes)
    scan.SharedFunctionalGroupsSequence = [item()]
    turn = columns * 2 * np.pi / SHAPE[1]
    unit = np.column_stack([-np.sin(turn), np.cos(turn) * (-1 if eye == "R" else 1)])
    places = [(0.012, [400.0, 200.0 + k, 400.0, 600.0 - k]) for k in range(lines)]
    places += [(np.pi * mm / SHAPE[1], (400 + unit * mm * 50).ravel().tolist()) for mm in diameters]
    scan.PerFrameFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=[0.00387, round(lateral_mm, 6)])],
            OphthalmicFrameLocationSequence=[item(ReferenceCoordinates=points)],
        )
        for lateral_mm, points in places
    ]
    return scan


def location(scan):
    return scan.PerFrameFunctionalGroupsSequence[-1].OphthalmicFrameLocationSequence[0]
