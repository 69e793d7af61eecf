"""Plain types and helpers that every other package may import. None of them imports torch."""
