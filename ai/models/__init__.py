"""Save and load model folders, and the cards that describe them."""
