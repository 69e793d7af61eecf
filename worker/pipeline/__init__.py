"""Turn one scan file into findings and DICOM objects, for the service and `analyze` alike."""
