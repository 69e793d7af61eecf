"""Console authentication and rights. No password is stored, and secrets only as hashes."""
