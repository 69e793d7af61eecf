"""Draw results for people: the PDF report, overlay images and the terminal summary."""
