"""Send objects to each PACS from an outbox table, with retries and storage commitment."""
