"""A patient's other scans: which may be compared with a new one, and the record of it."""
