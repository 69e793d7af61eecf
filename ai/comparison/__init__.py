"""One eye against its fellow, and against its own past."""
