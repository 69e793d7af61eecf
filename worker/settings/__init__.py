"""The settings file: its keys, their checks, and the connections that they describe."""
