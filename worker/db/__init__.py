"""The database, which is the record."""
