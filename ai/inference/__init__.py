"""A trained network, made ready to run fast on this machine."""
