"""The synthetic cubes that speed is measured on, at the sizes that devices make."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import dcmread, uid

from ai.core.volume import Volume
from ai.datasets.phantom import make_phantom
from ai.segmentation.prepare import resample
from dicom_io.writing.tomogram import build_tomogram, make_conformant

SMALLEST, MIDDLE, LARGEST = SHAPES = (49, 496, 512), (61, 496, 768), (128, 1024, 512)
_DEPTH_ROWS = 512  # the phantom's rows in 2 mm, the depth that a Cirrus spreads over 1024


def phantom_of(shape: tuple[int, int, int]) -> Volume:
    """Make a phantom cube. It is dry and passes for a Spectralis, so its job has every stage."""
    count, rows, columns = shape
    phantom = make_phantom((count, min(rows, _DEPTH_ROWS), columns)).volume
    bscans = np.stack([resample(each, (rows, columns)) for each in phantom.bscans])
    axial_mm = phantom.raster.axial_mm * phantom.bscans.shape[1] / rows
    raster = replace(phantom.raster, axial_mm=axial_mm)
    return replace(phantom, bscans=bscans.round().astype(np.uint8), raster=raster)


def write_phantom(shape: tuple[int, int, int], folder: Path) -> Path:
    """Save a phantom cube of this shape in `folder`, as DICOM, and return its path."""
    path = folder / f"phantom-{'x'.join(map(str, shape))}.dcm"
    make_conformant(build_tomogram(phantom_of(shape))).save_as(path, enforce_file_format=True)
    return path


def as_new_patient(source: Path, copy: Path) -> Path:
    """Copy a scan with new UIDs and patient ID, so the service does not skip it as a resend."""
    scan = dcmread(source)
    for level in ("Study", "Series", "SOP"):
        setattr(scan, f"{level}InstanceUID", uid.generate_uid())
    scan.PatientID = scan.SOPInstanceUID[-16:]
    scan.save_as(copy, enforce_file_format=True)
    return copy
