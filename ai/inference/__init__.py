"""Prepare a trained network for fast inference on the available hardware."""
