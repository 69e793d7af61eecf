"""The limit on row IDs, which the command line checks without loading the tables."""

MAX_ID = (1 << 63) - 1  # the largest row ID that a BIGINT holds
