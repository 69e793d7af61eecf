"""Plain types and basics, which every other part may import. None of it loads torch."""
