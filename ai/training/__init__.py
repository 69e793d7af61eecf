"""Train the segmentation network from a recipe."""
