"""DICOM in and out. Knows no database or queue."""
