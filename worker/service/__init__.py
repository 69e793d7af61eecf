"""The long-running roles and their supervisor."""
