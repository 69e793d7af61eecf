"""The web console, its API, and what a monitor reads."""
