"""The outbox, and the threads that empty it."""
