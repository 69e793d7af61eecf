"""What is kept with a result besides its findings, so that it can be traced and made again."""

from pydantic import BaseModel

from dicom_io.reading.acquisition import Acquisition


class UsedSettings(BaseModel, frozen=True):
    route: str | None
    analyze: bool
    report_ms: bool
    study_objects: int  # the first so many of its study had come, and were read beside it
    thresholds: dict[str, float | None]


class ScanMetadata(BaseModel, frozen=True):
    """Of a scan that was read as a cube. Frames and columns are the source's, from 1."""

    acquisition: Acquisition
    device_software: str
    mirrored: bool  # whether its columns run against the canonical ones
    signal_db: float | None = None
    fovea_frame: int | None = None
    fovea_column: int | None = None
