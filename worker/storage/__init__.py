"""The files under data_dir: keeping, deleting and backing them up."""
