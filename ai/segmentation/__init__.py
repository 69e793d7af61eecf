"""Segment B-scans into ordered layer surfaces and fluid labels."""
