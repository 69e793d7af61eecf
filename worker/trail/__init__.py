"""The audit trail: an append-only, hash-chained log of who did what, and when."""
