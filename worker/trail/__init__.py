"""Who did what, and when: a chain of events that can only grow."""
