"""Measuring a segmentation model against experts."""
