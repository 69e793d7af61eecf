"""The whole loop on loopback, with a built-in PACS."""
