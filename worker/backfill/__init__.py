"""Fetch old scans from a PACS, behind the live ones."""
