"""From B-scans to ordered surfaces and fluid."""
