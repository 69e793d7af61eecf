"""The files under data_dir: the spool, its reconciliation with the database, and retention."""
