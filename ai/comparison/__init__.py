"""Compare an eye with its fellow eye, and with its own earlier visits."""
