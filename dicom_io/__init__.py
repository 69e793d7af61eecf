"""Read, write, send and receive DICOM objects. This package uses no database or task queue."""
