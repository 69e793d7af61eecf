"""Reviewing: drafts, signatures, and the list of results that wait for one."""
