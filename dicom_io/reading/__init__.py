"""From a DICOM file to the canonical volume."""
