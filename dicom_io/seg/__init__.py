"""Write and read DICOM Segmentation objects, and write height maps."""
