"""The database, the service's source of truth: tables, connections, migration and paging."""
