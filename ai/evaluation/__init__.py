"""Score a segmentation model against experts, devices and altered copies of a scan."""
