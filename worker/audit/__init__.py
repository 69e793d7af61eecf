"""Audit queries over the database, for the `audit` commands, the API and the console."""
