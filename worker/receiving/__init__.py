"""What the listener does with a caller and its objects."""
