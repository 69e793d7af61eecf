"""One file to findings and DICOM objects, for the service and `analyze` alike."""
