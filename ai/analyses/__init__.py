"""A volume in, findings out: the analysis that the service runs on each scan."""
