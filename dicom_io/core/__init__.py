"""Read errors and the product's name and version, which the rest of `dicom_io` may import."""
