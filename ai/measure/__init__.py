"""From surfaces to the numbers of a report."""
