"""The analysis that the service runs on each scan, from a volume to its findings."""
