"""Read DICOM and Heidelberg .vol files into the canonical `Volume`."""
