"""The analysis queue, kept in the database: claims, leases, retries and scan states."""
