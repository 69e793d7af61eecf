"""Small scans and rows for tests."""

import numpy as np
from pydicom import Dataset, uid

from ai.anatomy import Eye
from ai.volume import Raster, Volume
from dicom_io.network.listener import Caller
from dicom_io.reading.files import read_header
from dicom_io.writing.phantom import as_tomogram
from worker.intake import Intake
from worker.spool import Spool


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def save(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def noise_volume(eye=Eye.RIGHT, shape=(12, 24, 64)):
    """Every pixel is its own, so any wrong flip or order shows."""
    pixels = np.random.default_rng(0).integers(0, 200, shape, np.uint8)
    return Volume(pixels, Raster(0.25, 0.004, 0.05), eye, "Heidelberg Engineering")


def tiny_scan(**attributes):
    scan = as_tomogram(noise_volume())
    scan.update(attributes)
    return scan


def photograph():
    return tiny_scan(SOPClassUID=uid.OphthalmicPhotography8BitImageStorage, Modality="OP")


def with_frames(scan, order):
    """The same scan, with its frames stored in another order or some left out."""
    frames = scan.PerFrameFunctionalGroupsSequence
    scan.PixelData = scan.pixel_array[order].tobytes()
    scan.PerFrameFunctionalGroupsSequence = [frames[k] for k in order]
    scan.NumberOfFrames = len(order)
    return scan


def without_patient_geometry(scan):
    del scan.FrameOfReferenceUID, scan.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence
    for frame in scan.PerFrameFunctionalGroupsSequence:
        del frame.PlanePositionSequence
    return scan


def on_localizer(scan, degrees=0.0, step_mm=None):
    """Frame locations at 10 µm a pixel. At 0 degrees they run to the right, and stack upwards."""
    measures = scan.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along = np.array([-sin, cos]) * scan.Columns * float(measures.PixelSpacing[1]) * 100
    step = np.array([-cos, -sin]) * (step_mm or float(measures.SliceThickness)) * 100
    for k, frame in enumerate(scan.PerFrameFunctionalGroupsSequence):
        start = 800 + k * step
        ends = [float(value) for value in (*start, *(start + along))]
        frame.OphthalmicFrameLocationSequence = [item(ReferenceCoordinates=ends)]
    return scan


def receive(settings, database, scan, calling="DEVICE"):
    """Hand a scan to the intake, as the listener does."""
    spool = Spool(settings.data_dir)
    arrived = save(scan, spool.incoming / "arrived.dcm")
    caller = Caller(calling, "127.0.0.1")
    Intake(settings, database, spool).keep(arrived, read_header(arrived), caller)
