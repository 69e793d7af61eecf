"""Read a DICOM file into the canonical `Volume`, and other formats into B-scans."""
