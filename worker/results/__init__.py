"""Record a scan's result, compare it with the fellow eye's, and supersede or withdraw it."""
