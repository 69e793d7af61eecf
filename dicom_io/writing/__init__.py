"""The DICOM objects that octopacs makes."""
