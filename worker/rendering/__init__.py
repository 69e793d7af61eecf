"""Pictures and text for people: the PDF page, overlays and the terminal summary."""
