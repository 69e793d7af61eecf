"""Pictures for people: the overlay and the one-page report."""
