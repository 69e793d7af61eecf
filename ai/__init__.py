"""Segment and measure retinal OCT volumes. This package uses no DICOM, database or queue."""
