"""The segmentation network: MDAN-UNet (Liu et al., Algorithms 13(3):60, 2020)."""
