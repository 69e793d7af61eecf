"""Back-fill: retrieve old scans from a PACS, at a lower priority than live ones."""
