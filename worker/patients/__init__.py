"""Patient records: which person each scan belongs to."""
