"""From a table of scans to the eyes that a classifier is fitted on."""
