"""Write and read DICOM Segmentation objects."""
