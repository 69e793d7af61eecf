"""Basics that every other part may import: stored enums, logging, provenance records."""
