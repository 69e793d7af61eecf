"""Measure thickness and fluid in a segmentation, by zone about the fovea."""
